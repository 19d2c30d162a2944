"""Checkpoints: their encoding, and their place in a folder."""
