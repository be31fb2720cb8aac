"""The fast path: all pointers and kernels."""
