"""From parsed events to what a model reads: hashes, scaled numbers, and categories' counts."""
