"""A checkpoint as an ONNX file, for servers that are not written in Python."""

import json
import re
import tempfile
import time
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.bank import ModelBank
from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.models.errors import UsageError
from fourier_beam.models.settings import FORECAST, ModelSettings
from fourier_beam.operators.checkpoints.encoding import Snapshot
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.events import tokens
from fourier_beam.operators.events.cells import Notation
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.scoring.scorer import bank_of, for_requests
from fourier_beam.operators.spec import Spec

MODEL_FILE = "model.onnx"  # In a run's folder.
# How a file that the product wrote begins: ONNX's version, and then the producer's name.
OUR_ONNX = re.compile(rb"(?s)\x08.\x12\x0cfourier-beam")

_MODELS = ("default", "fmlp")
# A column is one of lists if so many of the sampled events have several values in it.
_SHARE_OF_LISTS = 0.02
# The most by which rounding to float32 may move a numeric feature, in its standard deviations.
_MOST_ROUNDING = 0.005
# The values whose tokens the metadata has. Each tries one rule of the normalisation.
_TEST_VALUES = ("abc", " ABC ", "\x1fabc\u00a0", "42", "42.0", "-1.5", "", "Zürich", "ΟΔΟΣ", "東京")


class Export(NamedTuple):
    model_id: str
    data: bytes


def require_exportable(spec: Spec, flag: str) -> None:
    """By the settings alone. `flag` is what the user asked by."""
    if reason := _obstacle(spec):
        raise UsageError(f"{flag}: {reason}")


def require_onnx(flag: str) -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UsageError(f"{flag} needs the extra `onnx`; in a clone, run pip install '.[onnx]'")
    try:
        tempfile.gettempdir()  # Without one, torch's exporter fails with an error that hides why.
    except FileNotFoundError:
        raise UsageError(f"{flag} needs a folder for temporary files; set TMPDIR to one") from None


def _obstacle(spec: Spec) -> str | None:
    if spec.model == FORECAST:
        return "a forecaster reads each series' history, which ONNX has no input for; use forecast"
    if spec.model not in _MODELS:
        return f"only the default model and fmlp can be exported, and this is {spec.model}"
    if spec.model == "default" and spec.versions["default"] == 1:
        return (
            "version 1 of the default model cannot be exported. A new run gets the newest version, "
            "unless it has --optimizer sgd, --schedule or --average"
        )
    if spec.key:
        return f"there is a model for each {spec.key}, and an ONNX file holds one; drop --key"
    if spec.text:
        return (
            f"ONNX takes one token for a column, and the text {spec.text[0]} has many; drop --text"
        )
    return None


def export(store: Store, flag: str) -> Export:
    """Of the newest sound checkpoint."""
    spec = for_requests(store.spec())
    require_exportable(spec, flag)
    require_onnx(flag)
    # These load torch.
    from fourier_beam.models.exporting.crosses import input_columns
    from fourier_beam.models.exporting.onnx_file import to_onnx
    from fourier_beam.models.exporting.weights import exported
    from fourier_beam.models.exporting.whole import output_names

    loaded = store.load_to_predict(spec, _bank_and_time)
    bank, newest = loaded.shards[0]
    for sample in store.read_queue(loaded.headers[0], "sample"):
        _require_no_lists(spec, Events(sample), flag)

    _require_float32_suffices(spec, bank, flag)

    model_id = loaded.model_id
    described = {
        "numeric": list(spec.numeric_places),
        "vector_lengths": spec.vectors,
        "categorical": input_columns(spec),
        "crosses": list(spec.crosses.values()),
        "missing": list(spec.missing),
        "plain_spaces": not spec.exact_spaces,
        "outputs": output_names(spec),
        "test_tokens": _test_tokens(spec, input_columns(spec)),
    }
    metadata = {name: json.dumps(value, ensure_ascii=False) for name, value in described.items()}
    metadata |= {
        "model_id": model_id,
        "model_version": str(bank.state["updates"].sum()),
        "time": spec.time,
        "timezone": spec.timezone,
        "timezone_column": spec.timezone_column or "",
    }
    missing_codes = Notation(missing=tuple(spec.missing)).missing_codes(pa.float32())
    weights = exported(bank, spec.only(ModelSettings), newest, missing_codes)
    blank_tokens = {name: tokens.blank_hash(name) for name in (*input_columns(spec), *spec.cross)}
    return Export(model_id, to_onnx(weights, metadata, blank_tokens))


def _bank_and_time(snapshot: Snapshot) -> tuple[ModelBank, int]:
    """The bank, and the time of its newest event, or now."""
    newest = max(int(snapshot.arrays["newest"].max()), snapshot.progress.newest_event)
    if newest == BEFORE_ALL:
        newest = int(time.time()) * SECOND
    return bank_of(snapshot), newest


def _require_no_lists(spec: Spec, sample: Events, flag: str) -> None:
    features = sample.features(spec)
    is_in_list = features.shares < 1
    # The shares of one list add up to 1.
    lists = np.bincount(features.columns[is_in_list], features.shares[is_in_list])
    if lists.max(initial=0) > _SHARE_OF_LISTS * len(sample):
        name = spec.token_columns[lists.argmax()]
        raise UsageError(f"{flag}: ONNX takes one token for a column, and {name} holds lists")


def _require_float32_suffices(spec: Spec, bank: ModelBank, flag: str) -> None:
    """A Scorer scales numbers in float64, but the file's input is float32."""
    _, scaler = bank.scaling()
    scales = scaler.looked_up(np.array(bank.state.sizes["slot"] - 1))
    # The flags for holidays come after the named columns.
    names = [name for name in spec.numeric_places for _ in range(spec.vectors.get(name, 1))]
    columns = zip(names, scales.mean, scales.variance, strict=False)
    for name, mean, variance in columns:
        rounding = abs(mean) * np.finfo(np.float32).eps / 2
        deviation = np.sqrt(variance)
        if deviation and rounding > _MOST_ROUNDING * deviation:
            raise UsageError(
                f"{flag}: ONNX takes float32, which is too coarse for {name}: it varies by "
                f"{deviation:.2g} around {mean:.9g}. Subtract a constant from it, and train again"
            )


def _test_tokens(spec: Spec, columns: list[str]) -> list[dict[str, Any]]:
    """A token is text here, since many readers of JSON round a number of 64 bits."""
    cases = []
    for place, name in enumerate(columns):
        values = [*_TEST_VALUES, *spec.missing[:1]] if place == 0 else _TEST_VALUES[:1]
        hashes = tokens.categories(name, pa.array(values), tuple(spec.missing)).hashes
        for value, token in zip(values, hashes.tolist(), strict=True):
            cases.append({"column": name, "value": value, "token": str(token)})
    return cases
