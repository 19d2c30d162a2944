"""Version 2 of the default model.

definition.py  its whole prediction, in torch. Start here.
tuning.py      its heads, learning rates and priors
parts.py       builds its table, network and mixers
recipe.py      predicts and learns a batch, in stages on several threads
in_torch.py    predicts a piece by the definition, and learns it by autograd
frozen.py      predicts a few rows in one compiled call, for a Scorer
"""
