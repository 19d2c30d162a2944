"""A generated ad log, shaped like Criteo's: 13 counts, 26 columns of ids, and a click."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

COUNTS = [f"n{n}" for n in range(13)]
IDS = [f"c{n}" for n in range(26)]
SETTINGS: dict[str, Any] = {
    "time": "ts",
    "target": "clicked",
    "id": "id",
    "task": "binary",
    "period": "1d,7d",
    "micro_batch": "15m",
    "numeric": COUNTS,
    "categorical": IDS,
}


def part(number: int, size: int = 500_000) -> pd.DataFrame:
    """5,000 events to 15 minutes. A column has 3 to 400,000 ids, a few of them common."""
    random = np.random.default_rng(number)
    ids = np.arange(number * size, (number + 1) * size)
    columns: dict[str, object] = {
        "id": ids,
        "ts": pd.to_datetime(1704067200 + ids * 9 // 50, unit="s"),
    }
    logit = -2 + 0.5 * np.sin(2 * np.pi * ids / 480_000)
    for place, name in enumerate(COUNTS):
        count = np.floor(random.lognormal(1, 1, size))
        columns[name] = np.where(random.random(size) < 0.1, np.nan, count)
        logit += 0.1 * (-1) ** place * np.log1p(count)
    for name, distinct in zip(IDS, np.geomspace(3, 400_000, 26).astype(int), strict=True):
        words = pa.array([f"{(n + distinct) * 2654435761 % 2**32:08x}" for n in range(distinct)])
        codes = (distinct * random.random(size) ** 4).astype(int)
        columns[name] = words.take(codes).to_pandas()
        logit += 0.2 * np.sin(codes + distinct)
    return pd.DataFrame(columns | {"clicked": random.logistic(size=size) < logit})


def part_with_integer_ids(number: int) -> pd.DataFrame:
    """The same events, with each id as the number that its hexadecimal digits spell."""
    frame = part(number)
    for name in IDS:
        codes, words = frame[name].factorize()
        frame[name] = np.array([int(word, 16) for word in words])[codes]
    return frame
