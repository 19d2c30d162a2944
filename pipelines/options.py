"""Flags and job files, both made from the fields of Spec and Job. Imports nothing slow."""

import argparse
import codecs
import dataclasses
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from fourier_beam.models.config.feature_names import column_and_length, length_entry
from fourier_beam.models.config.flags import (
    Names,
    Settings,
    coerce,
    flag,
    plain_name,
    setting,
    warn_of_months,
)
from fourier_beam.models.cycles.durations import parse_duration
from fourier_beam.models.cycles.holidays import names_a_file
from fourier_beam.models.errors import UsageError, log, nearest
from fourier_beam.operators.spec import Spec

FEATURE_SETTINGS = ("numeric", "categorical", "text", "cross")


def _adding(name: str) -> str:
    return f"with --init-from: as {flag(name)}, but keep the checkpoint's features too"


@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    """The settings that say where data and a first model come from, and where results go."""

    input: tuple[str, ...] = setting(
        "files, globs, folders, projects/P/subscriptions/S or kafka://HOST:PORT/TOPIC",
        (),
        paths=True,
        show="PATH",
    )
    label_input: tuple[str, ...] = setting(
        "labels to join by --id: files, or a subscription", (), paths=True, show="PATH"
    )
    output: str = setting("folder for the results", "", show="DIR")
    encoding: str = setting("of text files", "utf-8")
    resume: bool = setting("go on from the checkpoint in --output", False, kind=bool)
    overwrite: bool = setting("replace the run in --output", False, kind=bool)
    init_from: str = setting("start a new run from a checkpoint's model", "", show="PATH")
    add_numeric: Names = setting(_adding("numeric"), (), many=True, show="COLS")
    add_categorical: Names = setting(_adding("categorical"), (), many=True, show="COLS")
    add_text: Names = setting(_adding("text"), (), many=True, show="COLS")
    add_cross: Names = setting(_adding("cross"), (), many=True, show="A:B")
    export_onnx: bool = setting("keep model.onnx in --output up to date", False, kind=bool)

    output_topic: str = setting("also publish predictions here", "", show="TOPIC")
    kafka_config: str = setting("the Kafka client's properties, such as its login", "", show="FILE")
    schema_registry: str = setting("for messages in Avro or Protobuf", "", show="URL")
    output_batch: int = setting(
        "predictions to a message", 1, kind=int, within=(1, 10**6), show="N"
    )
    predict: str = setting(
        "when to predict an event from a broker", "on-arrival", choices=("on-arrival", "in-order")
    )
    allowed_lateness: str = setting("live: how far out of order events may be", "1m", show="D")
    idle_timeout: str = setting("live: silence that closes the open micro-batches", "5s", show="D")
    max_ahead: str = setting("live: reject events dated this far past publishing", "1h", show="D")
    metrics_port: int | None = setting(
        "live, in one process: serve Prometheus metrics", kind=int, within=(0, 65535), show="N"
    )
    metrics_host: str = setting("the address that they are served on", "127.0.0.1", show="HOST")

    def __post_init__(self) -> None:
        self.timing()
        warn_of_months(self)
        if not self.input:
            raise UsageError("--input is required: a file, a glob or a folder")
        if self.resume and self.overwrite:
            raise UsageError("give --resume or --overwrite, not both")
        try:
            "".encode(self.encoding)  # Also refuses a codec that is not of text, such as hex.
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        except (LookupError, ValueError):
            raise UsageError(f"--encoding: {self.encoding!r} is unknown; try cp1252") from None

    def timing(self) -> tuple[int, ...]:
        names = ("allowed_lateness", "idle_timeout", "max_ahead")
        return tuple(parse_duration(getattr(self, name), flag(name)) for name in names)

    @property
    def added_features(self) -> dict[str, Names]:
        """By the setting that they add to, the names that --add-numeric and the like give."""
        by_setting = {name: getattr(self, f"add_{name}") for name in FEATURE_SETTINGS}
        return {name: added for name, added in by_setting.items() if added}

    def require_output(self) -> str:
        if not self.output:
            raise UsageError("--output is required: a folder for the results")
        return self.output


FIELDS = {e.name: e for kind in (Job, Spec) for e in dataclasses.fields(kind) if e.metadata}
CONFIG_HELP = "a TOML file of these settings; flags win"
_ONLY_ONE = {
    "target": "a run has one target, so start a run for each",
    "series": "for a series of both, write them as in --series shop,item",
    "key": "for a key of both, write them as in --key shop,item",
}
_LISTED = ("key", "series", "holidays")  # One value each, which a job file may give as a list.
_JOB_NAMES = {entry.name for entry in dataclasses.fields(Job)}


class ArgumentParser(argparse.ArgumentParser):
    """A mistake is one line, not a page of usage."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["allow_abbrev"] = False
        super().__init__(*arguments, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -9,-99 is a value, not a flag.

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


class _Last(argparse.Action):
    """For flags that users repeat in the hope of getting both values."""

    def __call__(self, _: Any, found: argparse.Namespace, value: Any, name: Any = None) -> None:
        if (earlier := getattr(found, self.dest)) not in (None, value):
            log.warning(
                "%s %s replaces %s %s: %s", name, value, name, earlier, _ONLY_ONE[self.dest]
            )
        setattr(found, self.dest, value)


def about(name: str) -> str:
    entry = FIELDS[name]
    text = str(entry.metadata["about"])
    if choices := entry.metadata.get("choices"):
        text += f". One of {', '.join(choices)}"
    if entry.default not in (None, "", (), False):
        shown = entry.default[0] if isinstance(entry.default, tuple) else entry.default
        text += f" (default {shown})"
    return text


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        how = FIELDS[name].metadata
        options: dict[str, Any] = {"dest": name, "metavar": how.get("show", name[0].upper())}
        if how["kind"] is bool:
            # Flex Templates pass every parameter as --name=value.
            options |= {"nargs": "?", "const": "true", "metavar": "true"}
        elif how.get("paths"):
            options |= {"action": "extend", "nargs": "+"}
        elif how.get("many"):
            options["action"] = "append"
        elif name in _ONLY_ONE:
            options["action"] = _Last
        parser.add_argument(flag(name), help=about(name), **options)
        if "_" in name:
            parser.add_argument(f"--{name}", help=argparse.SUPPRESS, **options)


def given_settings(arguments: argparse.Namespace) -> tuple[Job, dict[str, Any]]:
    """The job, and those of Spec's settings that the user gave. Flags win over the job file."""
    given = _job_file(arguments.config) if getattr(arguments, "config", None) else {}
    for name, value in vars(arguments).items():
        if name in FIELDS and value is not None:
            given[name] = ",".join(value) if FIELDS[name].metadata.get("many") else value
    for name, value in given.items():
        if FIELDS[name].metadata.get("paths"):
            given[name] = tuple(map(str, value if isinstance(value, list) else [value]))
        else:
            given[name] = coerce(FIELDS[name], value)
    job = Job(**{name: value for name, value in given.items() if name in _JOB_NAMES})
    if given.get("holidays") and names_a_file(given["holidays"]):
        given["holidays"] = _holidays_in_file(given["holidays"], job.encoding)
    return job, {name: value for name, value in given.items() if name not in _JOB_NAMES}


def _holidays_in_file(path: str, encoding: str) -> str:
    from fourier_beam.operators.formats.holiday_files import listed_in
    from fourier_beam.operators.storage import read_file

    return listed_in(path, read_file if "://" in path else None, encoding)


def _job_file(path: str) -> dict[str, Any]:
    from fourier_beam.operators.storage import read_file

    try:
        found = tomllib.loads(read_file(path).decode("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"--config: cannot read {path}: {error}") from None
    settings = {name.replace("-", "_").lower(): value for name, value in found.items()}
    for name, value in settings.items():
        if name not in FIELDS:
            raise UsageError(f"--config: {path} has no setting {name!r}; {nearest(name, FIELDS)}")
        many = FIELDS[name].metadata.get("many") or FIELDS[name].metadata.get("paths")
        is_table = isinstance(value, dict) and name != "vector_length"
        is_list = isinstance(value, list) and not many and name not in _LISTED
        if is_table or is_list:
            raise UsageError(f"--config: in {path}, {name} takes a single value")
    return settings


# A stored model of the default's version 1 answers to both its names.
_FIRST_DEFAULT = ("default-1", "default", 1)


def over(stored: Spec, given: dict[str, Any], added: dict[str, Names] | None = None) -> Spec:
    """A checkpoint's settings under the user's. How an input is spelt is judged afresh.

    `added` is `Job.added_features`.
    """
    unset: dict[str, Any] = {"time_format": None, "decimal": None}
    features = _features(stored, given, added or {})
    vector_length = _vector_lengths(stored, features["numeric"], given)
    given = given | features | {"vector_length": vector_length}
    if (given.get("model"), stored.model, stored.versions[stored.model]) == _FIRST_DEFAULT:
        given = given | {"model": "default"}
    changes_task = given.get("task", stored.task) != stored.task
    # The quantiles of a forecast are its band, which it has whatever its task.
    if changes_task and not stored.job_kind.writes_forecasts:
        unset |= {"classes": None, "quantiles": None}
    if {"label_delay", "label_time"} & given.keys():
        unset |= {"label_delay": "0s", "label_time": None}
    if "label_timeout" in given:
        no_wait = {"missing_label": None, "learn_early": False}
        unset |= {"label_delay": "0s"} if given["label_timeout"] else no_wait
    return stored.replace(**unset | given)


def _features(stored: Spec, given: dict[str, Any], added: dict[str, Names]) -> dict[str, Any]:
    """Any of --numeric, --categorical and --text replaces all three. --cross replaces itself."""
    features = {name: getattr(stored, name) for name in FEATURE_SETTINGS}
    if {"numeric", "categorical", "text"} & given.keys():
        features |= {"numeric": (), "categorical": (), "text": ()}
    features |= {name: given[name] for name in FEATURE_SETTINGS if name in given}
    for name, columns in added.items():
        # The same command may resume the run that it began, which has them already.
        present = features[name] or ()
        known = set(map(plain_name, present))
        features[name] = (*present, *(new for new in columns if plain_name(new) not in known))
    return features


def _vector_lengths(stored: Spec, numeric: Names | None, given: dict[str, Any]) -> list[str]:
    """Those that the user gave, and the checkpoint's for its other columns that stay `numeric`."""
    entries = list(given.get("vector_length", ()))
    lacking = set(map(plain_name, numeric or ()))
    lacking -= {plain_name(column_and_length(entry)[0]) for entry in entries}
    for column, length in stored.vectors.items():
        if plain_name(column) in lacking:
            entries.append(length_entry(column, length))
    return entries
