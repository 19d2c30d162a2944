"""The network's prediction, gradient and update in Numba, over many steps in one call.

It computes what ../definition.py and ../learning.py do. Start from steps.py. The others are helpers
that the compiler inlines there. large.py puts the same helpers around torch's matrix routines.
"""
