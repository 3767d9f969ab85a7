"""Runs programs on the C kernels, linked by Numba or the C backend."""
