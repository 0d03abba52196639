def jit(f): return f
