"""How good the predictions were, and whether the cycle helped."""
