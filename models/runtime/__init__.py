"""Where arithmetic runs: Numba, vectors, threads and torch's devices."""
