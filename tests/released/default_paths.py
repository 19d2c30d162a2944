"""Streams that take the default model down paths which a small one never reaches.

default-paths.json has what each predicted when its version was released, as `pinned` gives it.
"""

import numpy as np

from tests.helpers import TASKS, events, learn

# Each micro-batch has about 5,000 events: over one piece, and some 20 steps of 256.
LARGE = {"micro_batch": "12h"}
# Some 5,000 categories come, and the table has room for 32 with factors and 32 without.
EVICTING = {"hash_bits": 5, "label_delay": "2h"}
# Here versions 2 and 3 differ: in the mixers of a wide log, and in a wide network's step sizes.
ID_COLUMNS = [f"id{number}" for number in range(13)]
WIDE = {"categorical": ["c", *ID_COLUMNS], "hidden": "80,40"}
CASES = {
    "large-binary": LARGE,
    "large-regression": LARGE | TASKS["regression"],
    "evicting-binary": EVICTING,
    "evicting-keyed-count": EVICTING | TASKS["count"] | {"key": "shop"},
    "wide-version-2": WIDE | {"recipes": (("default", 2),)},
    "wide-version-3": WIDE | {"recipes": (("default", 3),)},
}


def stream():
    frame = events(20_000, days=2)
    frame = frame.assign(**{name: frame.id % (3 + n) for n, name in enumerate(ID_COLUMNS)})
    return frame.assign(user=np.random.default_rng(0).zipf(1.2, len(frame)).astype(str))


def pinned(case):
    """Forty predictions from the second half of the stream."""
    predictions = learn(stream(), **{"categorical": "c,user"} | CASES[case])
    return predictions.sort_values("id").prediction[10_000::250].tolist()
