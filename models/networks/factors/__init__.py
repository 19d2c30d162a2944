"""The default model's network: F-MLP heads on one table of categories and one hidden layer.

definition.py       what it computes, in torch. Start here.
learning.py         how it learns, in torch
trainer.py          runs those two on a CPU or a GPU
hyperparameters.py  what a head and the shared trunk are configured by
layout.py           where each weight lies in a key's flat vector
params.py           the arrays in the State, their first values and their learning rates
fused/              the same prediction and update in Numba, for speed on a CPU
"""
