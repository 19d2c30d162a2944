"""A trained model as an ONNX file, traced from the definitions that the rest of the product tests.

whole.py      the whole prediction in torch, from an event's fields to what a Scorer gives
times.py      its first step: from times to phases, ticks and holidays
weights.py    takes what that prediction reads out of a bank
onnx_file.py  traces it, and adds the weights and the tables of tokens
"""
