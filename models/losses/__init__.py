"""The losses that networks and mixers learn by.

`definition.py` defines their slopes and curvatures, and `fused.py` has the same for compiled code.
"""

# Compiled code knows a loss by its number. With f the output and y the label:
LOGISTIC = 0  # −y log σ(f) − (1 − y) log(1 − σ(f))
SOFTMAX = 1  # −log softmax(f)_y
SQUARED = 2  # (f − y)² / 2
POISSON = 3  # exp(f) − y f
PINBALL = 4  # max(q (y − f), (1 − q) (f − y)), with an output for each quantile's level q

# A network's outputs stay within plus or minus these.
LOG_LIMIT = 30.0  # For a logit or a logarithm.
LINEAR_LIMIT = 1e4  # For a value in standard deviations of the label.

# In a running mean square of residuals, one residual may at most double the mean. That bound holds
# once so many residuals have been counted,
BOUNDED_FROM_COUNT = 8
# and it never cuts a square to less than this many times the mean.
LEAST_BOUND = 64.0
