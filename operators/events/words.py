"""The words for true and false. `--help` reads this file, so it imports nothing slow."""

TRUE_WORDS = ("true", "t", "yes", "y")
FALSE_WORDS = ("false", "f", "no", "n")


def means_false(label: str) -> bool:
    """Whether a binary task reads this label as a negative."""
    try:
        return float(label) in (0, -1)
    except ValueError:
        return label.strip().lower() in FALSE_WORDS
