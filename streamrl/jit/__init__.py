"""What kernels are made of: Numba's compiler and cache, vector arithmetic and raw memory."""
