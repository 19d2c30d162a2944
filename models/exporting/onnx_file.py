"""Traces `whole.predict` to ONNX, and adds the weights and the tables of tokens to its graph.

Tracing takes seconds. So the weights are traced as inputs, once for a job's settings, and each
export only turns those inputs into constants.
"""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor
from torch.utils import _pytree as pytree

from fourier_beam.models.errors import UsageError
from fourier_beam.models.exporting import crosses, whole
from fourier_beam.models.exporting.weights import Exported
from fourier_beam.models.settings import ModelSettings

PRODUCER = "fourier-beam"
_OPSET = 20
_ML_DOMAIN = "ai.onnx.ml"
_ML_OPSET = 4  # The first whose LabelEncoder takes its table as tensors.
_IR_VERSION = 10
_MOST_BYTES = 2_000_000_000  # Protobuf holds 2 GiB.
_BATCH = "n"
_MOST_EVENTS = 2**31  # In one call. Torch 2.7 cannot trace without a bound.
# Tables are traced with so many rows, and events with so many. Torch takes 0 and 1 for constants.
_TRACED_ROWS = 3
_TRACED_EVENTS = 5

# Only the last one, by the settings and the model's version, which equal settings may differ in.
_traces: dict[tuple[ModelSettings, int], onnx.ModelProto] = {}


def to_onnx(
    exported: Exported, metadata: Mapping[str, str], blank_tokens: Mapping[str, int] | None = None
) -> bytes:
    """A model with crosses needs `blank_tokens`: the token of a missing value, by column."""
    model = exported.model
    weights = _tensors(model)
    size = sum(tensor.nbytes for tensor in weights)
    size += 2 * (exported.tokens.nbytes + exported.buckets.nbytes)
    if size > _MOST_BYTES:
        raise UsageError(
            f"the model has {size / 1e9:.1f} GB, and an ONNX file holds 2 GB; lower --hash-bits"
        )
    settings = model.settings
    key = (settings, settings.versions[settings.model])
    if key not in _traces:
        _traces.clear()
        _traces[key] = _traced(model)
    file = onnx.ModelProto()
    file.CopyFrom(_traces[key])

    graph = file.graph
    read = {name for node in graph.node for name in node.input}
    for name, tensor in zip(_weight_names(len(weights)), weights, strict=True):
        if name in read:
            graph.initializer.append(numpy_helper.from_array(tensor.numpy(), name))
    tokens = "tokens" if settings.cross else "categories"
    if "entries" in read:
        graph.node.insert(0, _look_up(tokens, "entries", exported.tokens))
    if "bucket_rows" in read:
        mask = np.array(2**settings.hash_bits - 1, np.int64)
        graph.initializer.append(numpy_helper.from_array(mask, "bucket_mask"))
        graph.node.insert(0, _look_up("buckets", "bucket_rows", exported.buckets))
        graph.node.insert(0, helper.make_node("BitwiseAnd", [tokens, "bucket_mask"], ["buckets"]))
    if settings.cross:
        nodes = crosses.token_nodes(
            settings, blank_tokens or {}, source="categories", target=tokens
        )
        for node in reversed(nodes):
            graph.node.insert(0, node)
    helper.set_model_props(file, dict(metadata))
    return bytes(file.SerializeToString())


def _look_up(source: str, target: str, keys: np.ndarray) -> onnx.NodeProto:
    """A node that gives key i the value i + 1, and any other 0."""
    values = np.arange(1, len(keys) + 1)
    if not len(keys):  # The operator needs one.
        keys = values = np.zeros(1, np.int64)
    return helper.make_node(
        "LabelEncoder",
        [source],
        [target],
        domain=_ML_DOMAIN,
        keys_tensor=numpy_helper.from_array(keys),
        values_tensor=numpy_helper.from_array(values),
        default_tensor=numpy_helper.from_array(np.zeros(1, np.int64)),
    )


def _tensors(model: whole.Model) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(model) if isinstance(leaf, Tensor)]


def _weight_names(count: int) -> list[str]:
    return [f"weights_{number}" for number in range(count)]


class _Prediction(torch.nn.Module):
    """`whole.predict`, given the events' tensors and then those of a model like this one."""

    def __init__(self, like: whole.Model) -> None:
        super().__init__()
        self._like = [like]  # In a list, since torch would look for parameters in a tuple.
        layers = [leaf for leaf in pytree.tree_leaves(like) if isinstance(leaf, torch.nn.Module)]
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, events: list[Tensor], weights: list[Tensor]) -> Tensor:
        remaining = iter(weights)
        model = pytree.tree_map_only(Tensor, lambda _: next(remaining), self._like[0])
        return whole.predict(model, whole.Events(*events))


def _traced(model: whole.Model) -> onnx.ModelProto:
    """A graph with the public inputs, which still lacks the weights and the look-ups."""
    settings = model.settings
    numeric_count = settings.numeric_width
    column_count = len(settings.token_columns)
    input_count = len(crosses.input_columns(settings))
    events = whole.Events(
        time=torch.zeros(_TRACED_EVENTS, dtype=torch.int64),
        wall_time=torch.zeros(_TRACED_EVENTS, dtype=torch.int64),
        numeric=torch.zeros(_TRACED_EVENTS, numeric_count),
        entries=torch.zeros(_TRACED_EVENTS, column_count, dtype=torch.int64),
        bucket_rows=torch.zeros(_TRACED_EVENTS, column_count, dtype=torch.int64),
    )
    model = _with_short_tables(model)
    weights = _tensors(model)
    batch = torch.export.Dim(_BATCH, max=_MOST_EVENTS)
    with _quiet():
        program = torch.onnx.export(
            _Prediction(model).eval(),
            (list(events), weights),
            input_names=[*whole.Events._fields, *_weight_names(len(weights))],
            output_names=["prediction"],
            dynamic_shapes=([{0: batch}] * len(events), [{}] * len(weights)),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    file = program.model_proto
    file.ir_version = _IR_VERSION
    file.producer_name = PRODUCER
    file.ClearField("producer_version")
    if all(entry.domain != _ML_DOMAIN for entry in file.opset_import):
        file.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))

    graph = file.graph
    # The inferred shapes are those of the short tables, and the notes hold this machine's paths.
    graph.ClearField("value_info")
    for part in (graph, *graph.node, *graph.initializer, *graph.output):
        part.ClearField("metadata_props")
    graph.ClearField("input")
    graph.input.extend(
        [
            helper.make_tensor_value_info("time", TensorProto.INT64, [_BATCH]),
            helper.make_tensor_value_info("wall_time", TensorProto.INT64, [_BATCH]),
            helper.make_tensor_value_info("numeric", TensorProto.FLOAT, [_BATCH, numeric_count]),
            helper.make_tensor_value_info("categories", TensorProto.INT64, [_BATCH, input_count]),
        ]
    )
    return file


def _with_short_tables(model: whole.Model) -> whole.Model:
    """A table may have any length in a later export, so the trace must not rely on its own."""

    def short(table: Tensor) -> Tensor:
        return table.new_zeros(_TRACED_ROWS, *table.shape[1:])

    mean = model.mean
    if isinstance(mean, whole.DefaultModel):
        mean = mean._replace(tables=pytree.tree_map(short, mean.tables))
    else:
        mean = mean._replace(table=short(mean.table))
    spread = model.spread and model.spread._replace(table=short(model.spread.table))
    clock = model.clock._replace(spans=pytree.tree_map(short, model.clock.spans))
    missing_codes = short(model.missing_codes)
    return model._replace(clock=clock, missing_codes=missing_codes, mean=mean, spread=spread)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that it could also use."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
