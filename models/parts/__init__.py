"""What a model is made of. Each part owns its state; a back end computes on it."""
