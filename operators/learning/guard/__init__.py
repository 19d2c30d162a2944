"""Notices when a stream goes bad.

guard.py       lists a shard's checks, and turns their alarms into rows
groupings.py   finds the rows that belong to one burst, such as a request or a sitting
labels.py      measures each micro-batch's labels, before they are learned
events.py      measures its volumes, features and loss, after it is predicted
streaks.py     notices a label or a category that keeps one value for too long
checklist.py   hands a measurement to its check, and notes any alarm
rules.py       names what a check is given
checks.py      judges one measurement against what is usual
profiles.py    keeps what is usual at each phase of the cycle and the week
families.py    says how far a total of independent rows may vary by chance
burstiness.py  says how much further it varies since rows come in bursts
bars.py        asks for more evidence from a check that often comes close to an alarm
spreads.py     follows the mean, the variance and the range of labels and losses
sketches.py    counts distinct values
records.py     names the fields of the stored arrays
"""
