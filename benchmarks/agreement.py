"""Decides whether two runs computed the same thing, from their first losses."""

CHECKED_STEPS = 5

# A float32 loss summed in another order differs by a few parts in ten million.
ROUNDING = 3e-6
# Adam moves each weight by the same distance whatever the size of its gradient, so the few gradients
# that rounding can tip over (near zero, or at a ReLU's kink) put runs apart in step with the progress made.
DRIFT = 1e-3
# The loss must move by this many times ROUNDING, or a run with wrong gradients might agree too.
MOVEMENT = 100


def disagreement(losses: list[float], reference: list[float]) -> str | None:
    """Why `losses` cannot be taken for `reference`, or None if they can."""
    rounding = ROUNDING * abs(reference[0])
    progress = 0.0
    for step, (loss, expected) in enumerate(zip(losses, reference, strict=True), start=1):
        progress = max(progress, abs(expected - reference[0]))
        if not abs(loss - expected) <= rounding + DRIFT * progress:
            return f"loss {step} is {loss:.8g}, not {expected:.8g}"
    if progress <= MOVEMENT * rounding:
        return f"the reference losses move too little to check gradients: {reference}"
    return None
