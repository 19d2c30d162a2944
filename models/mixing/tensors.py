"""Between a mixer's arrays in the State and the tensors that its definition takes and gives.

`put` makes a tensor of an array, on whichever device the caller computes.
"""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.features.pooling import Tokens
from fourier_beam.models.features.selection import Selection
from fourier_beam.models.losses import SQUARED
from fourier_beam.models.mixing import definition, params
from fourier_beam.models.mixing.definition import Drift, Mixed, Sums, Weights
from fourier_beam.models.mixing.params import COEFFICIENTS, EXPERTS, MixerParams

Put = Callable[[np.ndarray], Tensor]


def weights_of(mixer: MixerParams, slot: int, put: Put) -> Weights:
    alpha = mixer.arrays().alpha[slot, :, COEFFICIENTS, : mixer.experts]
    return Weights(mixer.leading, put(alpha))


def drift_of(mixer: MixerParams, slot: int, put: Put) -> Drift:
    arrays = mixer.arrays()
    beta = arrays.beta[slot, :, COEFFICIENTS]
    sums = put(arrays.sums[slot])
    intercept = 1.0
    if mixer.loss == SQUARED:
        intercept = np.sqrt(arrays.tally[slot, params.BETA + params.MEAN_SQUARE])
    return Drift(
        beta=put(np.delete(beta, np.s_[mixer.experts : EXPERTS], axis=1)),
        overall=Sums(sums[:, params.RESIDUAL], sums[:, params.EVIDENCE]),
        relative=Sums(sums[:, params.RELATIVE_RESIDUAL], sums[:, params.RELATIVE_EVIDENCE]),
        tick=put(np.array(arrays.ticks[slot])),
        intercept=put(np.array(intercept)),
        time_scales=put(params.TIME_SCALES),
        priors=mixer.priors,
    )


def batch_of(mixer: MixerParams, examples: Batch, chosen: Selection, put: Put) -> definition.Batch:
    arrays = mixer.arrays()
    rows = examples.rows[chosen.tokens] * mixer.by_category
    sums = put(arrays.category_sums[rows])
    return definition.Batch(
        tick=put(examples.event_ticks[chosen.events]),
        tokens=Tokens(
            lengths=put(chosen.lengths),
            example=put(chosen.owners),
            share=put(examples.shares[chosen.tokens] * mixer.by_category),
        ),
        category_sums=Sums(sums[:, :, params.RESIDUAL], sums[:, :, params.EVIDENCE]),
        category_tick=put(arrays.category_ticks[rows]),
    )


def to_save(
    mixer: MixerParams, slot: int, mixed: Mixed, get: Callable[[Tensor], np.ndarray]
) -> np.ndarray:
    """[B, *mixer.saved_type.shape]. `get` makes an array of a tensor."""
    saved = np.zeros(len(mixed.slow), mixer.saved_type)
    saved[..., : mixer.experts] = get(mixed.experts)
    saved[..., params.SAVED_SLOW] = get(mixed.slow)
    saved[..., params.SAVED_IS_READY] = mixer.arrays().tally[slot, params.UPDATES] > 0
    saved[..., params.SAVED_LEVELS :] = get(mixed.levels)
    return saved
