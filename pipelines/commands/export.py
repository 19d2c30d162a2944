"""`fourier-beam export`: write a checkpoint's model as an ONNX file."""

import signal
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from rich.filesize import decimal

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.scoring.export import OUR_ONNX, export
from fourier_beam.operators.storage import folder_and_name, open_folder


def main(arguments: Namespace, _: list[str]) -> None:
    path = arguments.output
    folder, name = folder_and_name(path)
    if not name.lower().endswith(".onnx"):
        raise UsageError("--output is a file whose name ends in .onnx")
    with _explained(path):
        is_foreign = folder.exists(name) and not OUR_ONNX.match(folder.read(name))
    if is_foreign:
        raise UsageError(
            f"{path} is not a model that fourier-beam wrote, so it is not replaced; "
            "give another --output"
        )
    with _ended_by_ctrl_c():
        model_id, data = export(Store.at(arguments.checkpoint, open_folder), "export")
    with _explained(path):
        folder.write(name, data)
    print(f"Wrote model {model_id}, {decimal(len(data))}, to {path}")


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"--output: cannot write {path}: {error.strerror}") from None


@contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """At once, since torch would report the interrupt as a fault of its own. Nothing is lost."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
