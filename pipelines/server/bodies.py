"""From the bytes of a request to its instances, as KServe and TensorFlow Serving spell them."""

import gzip
import io
import json
import zlib
from typing import Any, NamedTuple

import orjson

from fourier_beam.models.errors import nearest

MOST_BYTES = 4 << 20
MOST_INSTANCES = 10_000

PREDICT = "predict"
RANK = "rank"
_RANK_KEYS = ("top_k", "by")  # Each is an argument of `Scorer.rank`.
_KEYS = {
    PREDICT: ("instances", "inputs", "context"),
    RANK: ("instances", "inputs", "context", *_RANK_KEYS),
}
# The clients of TensorFlow Serving, KServe and Vertex AI send these, which mean nothing here.
_IGNORED_KEYS = ("signature_name", "parameters", "id")
_SHOWN_CHARACTERS = 40
_FORM = 'the body must be {"instances": [...]}'


class RefusedError(Exception):
    """A request that gets an error in place of an answer."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Request(NamedTuple):
    instances: list[Any]
    context: dict[str, Any] | None
    rank_options: dict[str, Any]
    is_columnar: bool  # Whether it came as a list for each field, and is answered so.


def require_size(byte_count: int, name: str = "the body") -> None:
    if byte_count > MOST_BYTES:
        raise RefusedError(413, f"{name} is over the limit of {MOST_BYTES >> 20} MiB")


def inflated(data: bytes, encoding: bytes) -> bytes:
    """`encoding` is the header Content-Encoding. It inflates no more than the limit."""
    name = encoding.decode("latin-1").strip().lower()
    if name not in ("gzip", "x-gzip"):
        # Some clients put the character set or the media type in this header, on plain JSON.
        if name in ("", "identity") or data.lstrip().startswith(b"{"):
            return data
        raise RefusedError(415, f"Content-Encoding may be gzip, not {name[:_SHOWN_CHARACTERS]!r}")
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            plain = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise RefusedError(400, f"the body is not gzip: {error}") from None
    require_size(len(plain), "the inflated body")
    return plain


def read_request(data: bytes, verb: str) -> Request:
    body = _decoded(data)
    if type(body) is not dict:
        raise RefusedError(400, _FORM)
    _require_keys(body, verb)
    context = body.get("context")
    if context is not None and type(context) is not dict:
        raise RefusedError(400, '"context" must be an object, of the fields that instances share')

    is_columnar = type(body.get("inputs")) is dict
    instances: Any
    if is_columnar:
        instances = _rows_of(body["inputs"])
    else:
        instances = body.get("instances", body.get("inputs"))  # KServe takes either name.
    if type(instances) is not list:
        raise RefusedError(400, _FORM)
    _require_count(len(instances))
    rank_options = {key: body[key] for key in _RANK_KEYS if key in body}
    return Request(
        instances=instances, context=context, rank_options=rank_options, is_columnar=is_columnar
    )


def as_columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """A list for each name that any of these rows has."""
    names = dict.fromkeys(name for row in rows for name in row) or ["prediction"]
    return {name: [row.get(name) for row in rows] for name in names}


def _decoded(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        problem = str(error)
    if b"NaN" in data or b"Infinity" in data:
        try:
            return orjson.loads(_as_strict_json(data))
        except (ValueError, RecursionError) as error:
            problem = str(error)
    elif data.startswith(b"\x1f\x8b"):
        problem = "it looks like gzip, which needs the header Content-Encoding: gzip"
    raise RefusedError(400, f"the body is not JSON: {problem}")


def _as_strict_json(data: bytes) -> str:
    """Python and TensorFlow Serving take NaN and Infinity, which JSON lacks.

    NaN becomes null, which is a missing value. An infinity becomes text, so that only its own
    instance is refused. orjson then reads the result, and holds it to the same rules as any body.
    """
    body = json.loads(data, parse_constant=lambda word: None if word == "NaN" else word)
    return json.dumps(body)


def _require_keys(body: dict[str, Any], verb: str) -> None:
    known = _KEYS[verb]
    for key in body:
        if key in known or key in _IGNORED_KEYS:
            continue
        shown = key[:_SHOWN_CHARACTERS]
        hint = f"it is for :{RANK}" if key in _RANK_KEYS else nearest(shown, known)
        if "instances" not in body and "inputs" not in body:
            hint = _FORM
        raise RefusedError(400, f"the body has an unknown key {shown!r}; {hint}")
    if "instances" in body and "inputs" in body:
        raise RefusedError(400, 'give "instances" or "inputs", not both')


def _rows_of(columns: dict[str, Any]) -> list[dict[str, Any]]:
    row_count = None
    for name, column in columns.items():
        shown = repr(name[:_SHOWN_CHARACTERS])
        if type(column) is not list:
            raise RefusedError(
                400, f'{shown} in "inputs" must be a list; one value for all goes in "context"'
            )
        if row_count not in (None, len(column)):
            raise RefusedError(
                400,
                f'the lists in "inputs" must be equally long, but the first has {row_count:,} '
                f"values and {shown} has {len(column):,}",
            )
        row_count = len(column)
    _require_count(row_count or 0)
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, values, strict=True)) for values in rows]


def _require_count(instance_count: int) -> None:
    if instance_count > MOST_INSTANCES:
        raise RefusedError(413, f"over the limit of {MOST_INSTANCES:,} instances")
