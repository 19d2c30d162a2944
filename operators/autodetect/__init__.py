"""The settings that a user left open, chosen from the data."""
