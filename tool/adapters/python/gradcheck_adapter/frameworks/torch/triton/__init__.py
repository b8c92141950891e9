"""Triton kernels where there is no GPU."""
