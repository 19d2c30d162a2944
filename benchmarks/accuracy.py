"""The default model, untuned, against Vowpal Wabbit and River, each tuned on every stream.

    python -m benchmarks.accuracy [--data FOLDER] [--only NAME]

Prints Markdown tables of prequential losses: log loss for a binary target, else RMSE. Then come the
generated click logs, larger networks on those, and the recovery from bad values. `--only clicks`,
`widths` or `recovery` gives one of the three alone.
"""

import argparse
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import clicks, commands, peers, recovery
from benchmarks.prequential import learned, loss
from benchmarks.streams import Stream, all_streams

MODELS = ("default", "default-1", "fmlp")
LARGER_NETWORKS = ("128,64", "256,128", "1024,512,256")
TITLES = ("Stream", "Events", "Delay", *MODELS, "VW", "River", "÷ default-1", "÷ VW", "Verdict")


def ours(stream: Stream, model: str) -> tuple[float, str]:
    """The loss and the verdict on the cycle."""
    predictions, learner = learned(stream, model)
    return loss(stream, predictions), learner.summary()["periodic_gain"]["verdict"]


def row(stream: Stream) -> tuple[str, ...]:
    (default, verdict), (first, _), (fmlp, _) = (ours(stream, model) for model in MODELS)
    vw, river = (min(peer(stream).values()) for peer in (peers.vowpal_wabbit, peers.river))
    losses = (f"{figure:#.4g}".rstrip(".") for figure in (default, first, fmlp, vw, river))
    size = f"{len(stream.frame):,}"
    return (
        stream.name,
        size,
        stream.delay,
        *losses,
        f"{default / first:.3f}",
        f"{default / vw:.3f}",
        verdict,
    )


def _log_loss(stream: Stream, predictions: np.ndarray, scored: np.ndarray) -> float:
    return -np.log(np.abs(1 - stream.frame.y.to_numpy() - predictions))[scored].mean()


def click_logs() -> None:
    commands.row("Log loss from the second day", "LightGBM", "default ÷ it", "default-1 ÷ it")
    for stream in map(clicks.news, (0, 2, 3), (8.0, 3.0, 24.0)):
        scored = ~np.isnan(trees := clicks.daily_lightgbm(stream))
        peer = _log_loss(stream, trees, scored)
        losses = [_log_loss(stream, learned(stream, name)[0], scored) for name in MODELS[:2]]
        commands.row(stream.name, f"{peer:.4f}", *(f"{loss / peer:.3f}" for loss in losses))
    commands.row("Share of the way to the oracle", *MODELS[:2])
    for stream in map(clicks.planted, (4, 2, 8, 4), (0, 0, 0, 4)):
        scored = np.arange(len(stream.frame)) >= 0.8 * len(stream.frame)
        found = (learned(stream, name)[0] for name in MODELS[:2])
        additive, oracle, *losses = (
            _log_loss(stream, own, scored)
            for own in (clicks.additive(stream), stream.frame.oracle.to_numpy(), *found)
        )
        commands.row(stream.name, *(f"{(additive - n) / (additive - oracle):.0%}" for n in losses))
    stream = clicks.flat()
    unseen = stream.frame[::5000].assign(t=stream.frame.t + np.timedelta64(14, "D"), ad=-1, site=-1)
    rates = (learned(stream, name)[1].predict(unseen).prediction for name in MODELS[:2])
    commands.row("A new ad on a new site", *(f"{r.min():.2%} to {r.max():.2%}" for r in rates))


def _mean_loss(stream: Stream, seeds: int, **settings: Any) -> float:
    runs = (learned(stream, "default", seed=seed, **settings) for seed in range(seeds))
    return statistics.mean(loss(stream, predictions) for predictions, _ in runs)


def _widths_on(stream: Stream, seeds: int = 1) -> None:
    default = _mean_loss(stream, seeds)
    ratios = (_mean_loss(stream, seeds, hidden=hidden) / default for hidden in LARGER_NETWORKS)
    commands.row(stream.name, seeds, f"{default:.4f}", *(f"{ratio:.4f}" for ratio in ratios))


def widths() -> None:
    titles = [f"`{hidden}` ÷ it" for hidden in LARGER_NETWORKS]
    commands.row("Log loss", "Seeds", "Default size", *titles)
    for stream in map(clicks.news, (0, 2, 3), (8.0, 3.0, 24.0)):
        _widths_on(stream)
    for rank in (4, 2, 8):
        _widths_on(clicks.planted(rank))
    # Here the seed alone moves the loss by more than the width does.
    _widths_on(clicks.planted(rank=4, useless=4), seeds=6)
    _widths_on(clicks.flat())
    _widths_on(clicks.intricate())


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
            commands.row(*cells)
    if arguments.only in ("", "clicks"):
        click_logs()
    if arguments.only in ("", "widths"):
        widths()
    if arguments.only in ("", "recovery"):
        recovery.main()


if __name__ == "__main__":
    main()
