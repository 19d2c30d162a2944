"""A mixer's prediction and update in Numba, over many steps in one call.

It computes what ../definition.py and ../learning.py do. One SIMD vector holds all the experts, or
all the time scales. Start from steps.py; the others are helpers that the compiler inlines there.
"""
