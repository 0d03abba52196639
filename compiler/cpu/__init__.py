"""The CPU back end: explicit vector code through LLVM, and the threads that run it."""
