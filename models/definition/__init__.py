"""The torch back end: the definition of every model. It needs only torch and NumPy."""
