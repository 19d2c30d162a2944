"""Version 2 of the default model. Start from definition.py."""
