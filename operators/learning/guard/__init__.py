"""Notices when a stream goes bad.

guard.py      lists a shard's checks, and turns their alarms into rows
labels.py     measures each micro-batch's labels, before they are learned
events.py     measures its volumes, features and loss, after it is predicted
checklist.py  hands a measurement to its check, and notes any alarm
checks.py     judges one measurement against what is usual
families.py   says how far a total may vary by chance
spreads.py    follows the mean, the variance and the range of labels and losses
records.py    names the fields of the stored arrays
"""
