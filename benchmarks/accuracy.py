"""The default model, untuned, against Vowpal Wabbit and River, each tuned on every stream.

    python -m benchmarks.accuracy [--data FOLDER] [--only NAME]

Prints a Markdown table of prequential losses: log loss for a binary target, else RMSE.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import peers
from benchmarks.streams import Stream, all_streams
from fourier_beam import Learner, Spec

TITLES = ("Stream", "Events", "Delay", "default", "fmlp", "VW", "River", "default ÷ VW", "Verdict")


def ours(stream: Stream, model: str) -> tuple[float, str]:
    """The loss and the verdict on the cycle. Every stream gets the same periods."""
    spec = Spec(
        time="t",
        target="y",
        id="row",
        task=stream.task,
        period="1d,7d",
        micro_batch=stream.micro_batch,
        label_delay=stream.delay,
        numeric=stream.numeric,
        categorical=stream.categorical,
        text=stream.text,
        model=model,
    )
    learner = Learner(spec)
    frame = stream.frame[["t", "y", *spec.features]].rename_axis("row")
    predictions = learner.learn(frame).sort_values("id").prediction.to_numpy()
    return peers.loss(stream, predictions), learner.summary()["periodic_gain"]["verdict"]


def row(stream: Stream) -> tuple[str, ...]:
    (default, verdict), (fmlp, _) = ours(stream, "default"), ours(stream, "fmlp")
    vw, river = (min(peer(stream).values()) for peer in (peers.vowpal_wabbit, peers.river))
    losses = (f"{loss:#.4g}".rstrip(".") for loss in (default, fmlp, vw, river))
    size = f"{len(stream.frame):,}"
    return stream.name, size, stream.delay, *losses, f"{default / vw:.3f}", verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="more streams' files")
    parser.add_argument("--only", default="", help="the streams whose name has this in it")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    streams = [stream for stream in all_streams(arguments.data) if arguments.only in stream.name]
    print(f"| {' | '.join(TITLES)} |\n|{'---|' * len(TITLES)}", flush=True)
    with ProcessPoolExecutor(arguments.processes) as pool:
        for cells in pool.map(row, streams):
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
