"""What the fused form is given, and the memory that it works in."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.mixing.params import EXPERTS, LEVELS, SCALES, TIME_SCALES, MixerParams
from fourier_beam.models.runtime.jit import compiled

FEATURES = EXPERTS + LEVELS  # Of β. α has the first EXPERTS.
# The fading over an age of three base-256 digits is the product of one entry for each digit.
DIGIT_VALUES = 256
_AGES = np.multiply.outer(float(DIGIT_VALUES) ** np.arange(3), np.arange(DIGIT_VALUES))
_FADING = np.exp(-_AGES[..., None] / TIME_SCALES)
_FADING[_FADING < 1e-40] = 0


class Constants(NamedTuple):
    """All that never changes in a mixer. The numbers are as in `Priors`."""

    loss: int
    tracks: bool
    by_category: bool
    is_expert: np.ndarray  # [EXPERTS] 1 where there is one, and 0 in the padding.
    mean_weights: np.ndarray  # [EXPERTS] They give the mean of the leading experts.
    alpha_precisions: np.ndarray
    beta_precisions: np.ndarray
    fading: np.ndarray  # [digit, its value, SCALES]
    shrink: float
    category_shrink: float
    memory: float  # 1 − forget
    clip: float
    window: float


def constants_of(mixer: MixerParams) -> Constants:
    lanes = np.arange(EXPERTS)
    return Constants(
        loss=mixer.loss,
        tracks=mixer.tracks,
        by_category=mixer.by_category,
        is_expert=(lanes < mixer.experts).astype(float),
        mean_weights=(lanes < mixer.leading) / mixer.leading,
        alpha_precisions=mixer.alpha_precisions(),
        beta_precisions=mixer.beta_precisions(),
        fading=_FADING,
        shrink=mixer.priors.shrink,
        category_shrink=mixer.priors.category_shrink,
        memory=1 - mixer.priors.forget,
        clip=mixer.priors.clip,
        window=mixer.priors.window,
    )


class Examples(NamedTuple):
    """As in `Batch`."""

    event: np.ndarray  # [B]
    bag: np.ndarray  # [B] Its place in `offsets`.
    target: np.ndarray  # [B]
    weight: np.ndarray  # [B]
    ticks: np.ndarray  # [event]
    offsets: np.ndarray  # [bag + 1]
    rows: np.ndarray  # [T]
    shares: np.ndarray  # [T]


class Work(NamedTuple):
    """For the example in hand."""

    experts: np.ndarray  # [EXPERTS] Of one class.
    slow: np.ndarray  # [K]
    # A regression predicts outputs = origins + coefficients · features.
    features: np.ndarray  # [K, FEATURES]
    origins: np.ndarray  # [K]
    outputs: np.ndarray  # [K]
    slope: np.ndarray  # [K]
    curvature: np.ndarray  # [K]
    factor: np.ndarray  # For Cholesky's method.


@compiled
def new_work(classes: int) -> Work:
    return Work(
        experts=np.zeros(EXPERTS),
        slow=np.zeros(classes),
        features=np.zeros((classes, FEATURES)),
        origins=np.zeros(classes),
        outputs=np.zeros(classes),
        slope=np.zeros(classes),
        curvature=np.zeros(classes),
        factor=np.zeros((FEATURES + 1, FEATURES + SCALES)),
    )
