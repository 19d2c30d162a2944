"""From parsed events to what a model reads: hashes, scaled numbers, and categories' counts.

Start from the plain forms. definition.py has the default model's inputs, and counts_definition.py
and scalers_definition.py say how the counts and scales behind them move.
"""
