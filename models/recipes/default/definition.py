"""The default model's whole prediction, from looked-up rows to the blended output.

`predict` is a pure function, with no branch on the data. An ONNX file is a trace of it, a GPU runs
its first step, and tests hold the Numba forms equal to it. Its steps are defined in:

    features/definition.py          the numeric inputs and the counts that a batch brings
    networks/factors/definition.py  the heads
    mixing/definition.py            the mixers

Before it, an event becomes a batch's arrays in:

    operators/events/tokens.py      categories and words to hashed tokens, each with its share
    features/table.py               tokens to their counts, biases and factors
    features/calendar.py            the time to phases. A holiday takes Sunday's place in the week.
    cycles/basis.py                 phases to the basis of sines and cosines
    features/preparation.py         the labels so far to their scale, and to the base rate

Shapes: B examples, K classes (1 unless the task is multiclass), and H = 6 heads. The first three
heads are periodic: a deep one, and a fast and a slow linear one. The last three are their twins
without time.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fourier_beam.models.mixing import definition as mixing
from fourier_beam.models.networks.factors import definition as network
from fourier_beam.models.recipes.default.parts import Mixers
from fourier_beam.models.recipes.default.tuning import FIRST_TIMELESS_HEAD


class Parameters(NamedTuple):
    """One key's model."""

    network: network.Parameters
    head_limit: float  # No head's output passes this, even if its weights have diverged.
    periodic_weights: mixing.Weights
    periodic_drift: mixing.Drift
    timeless_weights: mixing.Weights
    timeless_drift: mixing.Drift
    blend_weights: mixing.Weights


class LabelScale(NamedTuple):
    """What the key's labels so far say, for each example. Heads learn only how events differ.

                 prior                      shift          scale      centre
    classes      the base rate's log odds   0              1          0
    regression   0                          0              deviation  mean
    count        0                          log(the mean)  1          0
    """

    is_trained: Tensor  # [B, 1] Whether the key has learned any label.
    prior: Tensor  # [B, K]
    shift: Tensor  # [B, 1]
    scale: Tensor  # [B, 1]
    centre: Tensor  # [B, 1]


class Batch(NamedTuple):
    """The examples, with the rows that each part has looked up for their categories."""

    network: network.Batch
    periodic: mixing.Batch
    timeless: mixing.Batch
    labels: LabelScale


class Prediction(NamedTuple):
    # [B, K] A logit, the logarithm of a count, or a value in the target's units. The task's `link`
    # turns it into the prediction: by a sigmoid, a softmax, an exponential or not at all.
    output: Tensor
    timeless_output: Tensor  # [B, K] The same without time, which is reported as `no-time`.
    mixed: Mixers[mixing.Mixed]  # It is saved with each event, for the mixers to learn from.


def predict(parameters: Parameters, batch: Batch) -> Prediction:
    labels = batch.labels

    # 1. Each head is a Fourier series in time, whose coefficients depend on the features.
    heads = network.head_outputs(parameters.network, batch.network)  # [B, H × K]
    heads = heads.double().unflatten(1, (-1, labels.prior.shape[1])).mT  # [B, K, H]

    # 2. With the base rate added, the heads are the experts. An untrained key has only that rate.
    prior = labels.prior[..., None]
    experts = (prior + heads).nan_to_num().clamp(-parameters.head_limit, parameters.head_limit)
    experts = torch.where(labels.is_trained[..., None], experts, prior) + labels.shift[..., None]

    # 3. One mixer weighs all the experts, starting from the periodic ones, and follows drift.
    periodic = mixing.weigh(parameters.periodic_weights, experts)
    periodic = mixing.follow_drift(parameters.periodic_drift, periodic, batch.periodic)

    # 4. Another does the same with only the experts that do not know the time.
    timeless = mixing.weigh(parameters.timeless_weights, experts[..., FIRST_TIMELESS_HEAD:])
    timeless = mixing.follow_drift(parameters.timeless_drift, timeless, batch.timeless)

    # 5. The blend chooses a point between those two, so that a useless cycle costs little.
    both = torch.stack([periodic.output, timeless.output], -1)  # [B, K, 2]
    blend = mixing.weigh(parameters.blend_weights, both)
    blended = blend.output.clamp(both.amin(-1), both.amax(-1))  # [B, K]

    # 6. Back to the units of the labels.
    return Prediction(
        output=blended * labels.scale + labels.centre,
        timeless_output=timeless.output * labels.scale + labels.centre,
        mixed=Mixers(periodic, timeless, blend),
    )
