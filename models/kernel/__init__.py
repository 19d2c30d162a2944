"""The fused CPU back end, in Numba. The tests hold it to `models.definition`."""
