"""`fourier-beam forecast`: the coming horizon of every series, from a run's checkpoint."""

import io
import re
from argparse import Namespace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.autodetect import infer
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.events import rejects, tables
from fourier_beam.operators.events.cells import as_text
from fourier_beam.operators.events.columns import Columns, wanted_names
from fourier_beam.operators.formats.reader import Reader
from fourier_beam.operators.learning import forecasts
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.shard import load_shards
from fourier_beam.operators.sources.files.paths import find_files
from fourier_beam.operators.spec import Spec
from fourier_beam.operators.storage import folder_and_name, open_folder
from fourier_beam.pipelines.options import given_settings, over

_HEADER = re.compile(",".join(forecasts.COLUMNS).encode() + rb"(,q[\d.]+)+(,key)?\r?\n")
_MARK = {b"fourier_beam": b"forecast"}


def main(arguments: Namespace, _: list[str]) -> None:
    folder, name = folder_and_name(arguments.output)
    if (kind := name.lower().rpartition(".")[2]) not in ("parquet", "csv"):
        raise UsageError("--output is a file whose name ends in .parquet or .csv")
    if folder.exists(name) and not _is_forecast(folder, name):
        raise UsageError(
            f"{arguments.output} is not a forecast that fourier-beam wrote, so it is not replaced; "
            "give another --output"
        )
    store = Store.at(arguments.checkpoint, open_folder)
    leads = forecasts.lead_count(stored := store.spec(), arguments.horizon)
    others: dict[str, Any] = {"input": ["-"], "horizon": None}
    job, given = given_settings(Namespace(**vars(arguments) | others))
    spec = over(stored, given)
    future = None
    if arguments.future:
        spec, future = _future(arguments.future, spec, stored, job.encoding)
    shards = load_shards(store, spec)
    # A live job's open micro-batch has only some of its events, so it cannot be counted yet.
    is_live = any(not s.progress.finished and s.progress.watermark > BEFORE_ALL for s in shards)
    if not (spec.aggregate and is_live):
        driver = ShardDriver(shards)
        if (newest_event := driver.unfinished()) is not None:
            log.warning("%s", forecasts.unfinished_warning(spec, newest_event))
        shards, _reports = driver.completed()
    request = forecasts.Request(leads, future, total=arguments.total)
    table, warnings, ended_series = forecasts.forecast(spec, shards, request)
    for warning in warnings:
        log.warning("%s", warning)
    with folder.create(name) as file:
        if kind == "parquet":
            pq.write_table(table.replace_schema_metadata(_MARK), file)
        else:
            _for_spreadsheets(table).to_pandas().to_csv(file, index=False)
    _say_what_was_written(table, request, ended_series, arguments.output)


def _say_what_was_written(
    table: pa.Table, request: forecasts.Request, ended_series: int, output: str
) -> None:
    first = pc.min(table["time"]).as_py()
    if request.total:
        what = f"the totals of {len(table):,} series over {request.leads:,} leads"
    else:
        what = f"{len(table) // request.leads:,} series at {request.leads:,} leads"
    print(f"Wrote {what}, from {first:%Y-%m-%d %H:%M %Z}, to {output}")
    if empty := table["prediction"].null_count:
        print(f"{empty:,} rows are empty, since their series never has a value at such times.")
    if ended_series:
        have = "has" if ended_series == 1 else "have"
        print(f"{ended_series:,} series {have} ended so far. An ended series gets no forecast.")


def _is_forecast(folder: Folder, name: str) -> bool:
    try:
        data = folder.read(name)
        return bool(_HEADER.match(data)) or pq.read_schema(io.BytesIO(data)).metadata == _MARK
    except (OSError, pa.ArrowException):
        return False


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """A name that a spreadsheet would run as a formula gets an apostrophe before it."""
    for name in {"series", "key"} & set(table.column_names):
        is_number = pc.match_substring_regex(table[name], r"^[-+][\d.]+$")
        safe = pc.replace_substring_regex(table[name], r"^([-+=@\t\r])", r"'\1")
        table = tables.with_column(table, name, pc.if_else(is_number, table[name], safe))
    return table


def _future(paths: list[str], spec: Spec, stored: Spec, encoding: str) -> tuple[Spec, Columns]:
    """The settings by which the files are spelt, and their rows."""
    if not spec.features:
        raise UsageError("the model has no features, so it has no use for --future")
    readers = [Reader.of(f, wanted_names(spec), encoding) for f in find_files(paths, "--future")]
    blocks = [block for reader in readers if reader.format != "empty" for block in reader.blocks()]
    if not blocks:
        raise UsageError(f"--future: {paths[0]} is empty")
    for block in blocks:
        rejects.require_none(block.broken)
    parts = [block.table for block in blocks]
    if len({part.schema for part in parts}) > 1:
        parts = [pa.table([as_text(c.combine_chunks()) for c in p], p.column_names) for p in parts]
    columns = Columns(tables.concat(parts))
    semicolons = any(reader.dialect and reader.dialect.separator == ";" for reader in readers)
    spec = infer.settle_spelling(spec, [columns], [columns.times(spec.time)], stored, semicolons)
    return spec, columns
