"""Learning in the Hilbert space of a Gaussian kernel. Start from definition.py."""
