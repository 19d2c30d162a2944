"""The default model, from version 2 on.

definition.py  its whole prediction, in torch. Start here.
tuning.py      its heads, learning rates and priors
parts.py       builds its table, network and mixers
recipe.py      predicts and learns a batch, in stages on several threads
frozen.py      predicts a few rows in one compiled call, for a Scorer
"""
