"""Lists as flags spell them: items between commas, quoted if they hold a comma or a quote."""

import csv
from collections.abc import Iterable


def join_list(items: Iterable[str]) -> str:
    return ",".join(map(_quoted_if_needed, items))


def split_list(text: str) -> list[str]:
    """Undoes `join_list`. Spaces around an item do not count, and empty items are dropped."""
    one_line = " ".join(text.splitlines())
    (items,) = csv.reader([one_line], skipinitialspace=True)
    return [item.strip() for item in items if item.strip()]


def _quoted_if_needed(item: str) -> str:
    if "," in item or '"' in item:
        return '"' + item.replace('"', '""') + '"'
    return item
