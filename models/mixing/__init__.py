"""A mixer weighs the outputs of several models, its experts, and follows drift.

definition.py  what it predicts, in torch. Start here.
learning.py    how it learns, in torch
params.py      its settings, and its arrays in the State
fused/         the same prediction and update in Numba, for speed on a CPU
mixer.py       runs the fused form
in_torch.py    runs the plain form, which tests hold the fused one equal to
"""
