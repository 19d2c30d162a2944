"""Where arithmetic runs: Numba and its vectors, threads, torch's devices and CUDA graphs."""
