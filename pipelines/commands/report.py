"""`fourier-beam report`: draw a run's newest checkpoint."""

from argparse import Namespace

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.shard import load_shards
from fourier_beam.operators.learning.summary import iso, summarise
from fourier_beam.operators.storage import open_folder
from fourier_beam.pipelines.own_files import REPORT_FILE, OwnFiles
from fourier_beam.pipelines.report.page import render


def main(arguments: Namespace, _: list[str]) -> None:
    """From the newest checkpoint, so it also works beside a job that is still running."""
    store = Store.at(arguments.folder, open_folder)
    OwnFiles(store.folder).require_no_clash((), [REPORT_FILE])
    spec = store.spec().replace(device="cpu")
    shards, _reports = ShardDriver(load_shards(store, spec)).caught_up(in_place=True)
    store.folder.write(REPORT_FILE, render(spec, shards, summarise(spec, shards)).encode())
    print(f"Wrote {store.folder.path}/{REPORT_FILE}")
    for number in store.numbers(shard := store.shards()[0]):
        header = store.sound_header(shard, number)
        if header and (newest := header["progress"]["newest_event"]) > BEFORE_ALL:
            print(f"{number:08}-shard-{shard:03}.json has events up to {iso(newest)[:19]}Z")
