"""Compiler passes: each is a function from `Program` to `Program`."""
