"""The F-MLP, and the other networks that learn by its step rule. Start at `definition.py`.

definition.py   The F-MLP and its update, in torch
params.py       Its shape, its first weights and its stored arrays
step_rule.py    The settings of an update. `ages.py` counts what a schedule goes by.
network.py      The class that recipes use. It hands each batch to one of two back ends:
trainer.py        runs the definition on a CPU or a GPU
fused.py          runs the same arithmetic compiled by Numba, with the `fused_*.py` files
backends.py     Which of them is used, and on which device
device_trainer.py  What all trainers in torch share, with `padding.py` and `grouping.py`
layer.py        The Fourier layer, for use in any torch module
modules.py      A torch module in the F-MLP's place, such as that of `production.py`
factors/        The network of the default model
"""
