"""A forecaster answers from its newest labels, which a checkpoint may hold as waiting.

An input's last micro-batch is not learned at once, since the next input may have more of its rows.
"""

import numpy as np

from fourier_beam.models.bank import ModelBank
from fourier_beam.models.features.plan import NO_EXAMPLES, Examples, StepPlan
from fourier_beam.models.settings import ModelSettings
from fourier_beam.operators.checkpoints.encoding import Snapshot
from fourier_beam.operators.events.rows import FIRST_OPEN, LEARNED, Events


def with_open_labels(snapshot: Snapshot) -> Snapshot:
    """With the arrays of a bank that has learned them. `snapshot` must have its waiting events.

    Under --guard hold they stay out, since the guard has not seen them.
    """
    spec = snapshot.spec
    waiting = [Events(fragment.table.slice(used)) for fragment, used in snapshot.queues["waiting"]]
    if not waiting or spec.guard == "hold":
        return snapshot
    events = Events.concat([part.only(LEARNED) for part in waiting])
    events = events[events.label_due <= snapshot.arrays[FIRST_OPEN].max()]
    events = events.sorted_by("label_due", *spec.tie_breakers, "label")

    bank = ModelBank(spec.only(ModelSettings))
    bank.restore(snapshot.arrays)
    features = events.features(spec)
    assert bank.series
    # Compiled code checks no bounds, and entry 0 must stay blank.
    has_slots = ((events.slot > 0) & (events.slot < bank.state.sizes["slot"])).all()
    has_numbers = features.numeric.shape[1] >= spec.numeric_width
    if not (has_slots and has_numbers and bank.series.find(events.series_hash).all()):
        raise ValueError("a fragment of its waiting events does not fit its settings")
    examples = Examples(np.arange(len(events)), events.slot, events.label_due, events.label)
    nothing_saved = {name: np.zeros(len(events), kind) for name, kind in bank.saved_types.items()}
    bank.run(features, StepPlan.of(NO_EXAMPLES, examples), nothing_saved)
    return snapshot._replace(arrays=bank.state.arrays())
