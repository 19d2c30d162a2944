"""The nodes that make the tokens of crosses, so that a client hashes only single columns.

They do what operators/events/crosses.py does for cells that hold one value.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.settings import Problem

# Those of `hashing.mix`. After each of its first two shifts it multiplies.
_FIRST_FACTOR = 0x9E3779B97F4A7C15
_SHIFTS_AND_FACTORS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LAST_SHIFT = 31


def input_columns(settings: Problem) -> list[str]:
    """Of the input `categories`: the categorical features, and then the other crossed columns."""
    categorical = sorted(settings.categorical or (), key=plain_name)
    named = set(map(plain_name, categorical))
    return categorical + [
        name for name in settings.crossed_columns if plain_name(name) not in named
    ]


def token_nodes(
    settings: Problem, blank_tokens: Mapping[str, int], source: str, target: str
) -> list[onnx.NodeProto]:
    """From `source` [n, input columns] to `target` [n, token columns].

    `blank_tokens` has the token of a missing value, for each cross and each input column.
    """
    graph = _Nodes()
    inputs = input_columns(settings)
    place_of = {plain_name(name): place for place, name in enumerate(inputs)}

    def take(places: list[int]) -> str:
        return graph.add("Gather", source, graph.constant(places), axis=1)

    outputs = [take([place]) for place in range(len(settings.categorical or ()))]
    for name, columns in settings.crosses.items():
        places = [place_of[plain_name(column)] for column in columns]
        parts = [take([place]) for place in places]
        are_missing = [
            graph.add("Equal", part, graph.constant(blank_tokens[inputs[place]]))
            for part, place in zip(parts, places, strict=True)
        ]
        any_is_missing = functools.reduce(functools.partial(graph.add, "Or"), are_missing)
        pair = functools.reduce(graph.mix, parts)
        outputs.append(graph.add("Where", any_is_missing, graph.constant(blank_tokens[name]), pair))
    return [*graph.nodes, helper.make_node("Concat", outputs, [target], axis=1)]


class _Nodes:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"cross_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, value: Any, kind: type = np.int64) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, kind)))

    def mix(self, first: str, second: str) -> str:
        """`hashing.mix`. Products and sums of int64 wrap around as those of uint64 do."""
        bits = self.add("Add", self._times(first, _FIRST_FACTOR), second)
        for shift, factor in _SHIFTS_AND_FACTORS:
            bits = self._times(self._with_shifted(bits, shift), factor)
        return self._with_shifted(bits, _LAST_SHIFT)

    def _times(self, bits: str, factor: int) -> str:
        return self.add("Mul", bits, self.constant(np.uint64(factor).view(np.int64)))

    def _with_shifted(self, bits: str, shift: int) -> str:
        """bits ^ (bits >> shift). Only unsigned integers can be shifted."""
        unsigned = self.add("Cast", bits, to=TensorProto.UINT64)
        shifted = self.add("BitShift", unsigned, self.constant(shift, np.uint64), direction="RIGHT")
        return self.add("BitwiseXor", bits, self.add("Cast", shifted, to=TensorProto.INT64))
