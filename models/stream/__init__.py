"""The rules of time: what waits, what is a repeat, and in which order the models see events."""
