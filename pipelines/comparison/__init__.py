"""`compare`: two runs' published predictions, scored on the same labelled events.

runs.py      What a folder says of its run, and whether two runs can be compared
rows.py      A run's Parquet parts, as tables of hashes and numbers
matching.py  The events that both runs have, with their labels, in time order
interval.py  How sure the difference of the losses is
outcome.py   All of those in turn
"""
