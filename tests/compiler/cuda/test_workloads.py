import pytest

from benchmarks.agreement import CHECKED_STEPS, disagreement
from benchmarks.runners import trainer
from benchmarks.workloads import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_compiled_step_trains_as_on_the_cpu(name, cuda, no_transfers):
    reference, train = trainer(name, "eager", "tiny"), trainer(name, "jit", "tiny", cuda)
    losses = [train.step(*train.batch) for _ in range(2)]
    with no_transfers():
        losses += [train.step(*train.batch) for _ in range(CHECKED_STEPS - 2)]
    assert disagreement([x.item() for x in losses], [reference() for _ in losses]) is None
