"""Finding the periods of a target, for a user who does not know them."""
