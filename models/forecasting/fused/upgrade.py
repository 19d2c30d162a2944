"""The arrays of a forecaster from before the series weighed candidates, brought up to the present.

The stored numbers keep their meaning, and what is new starts blank. So the model first forecasts as
it did, and each series begins to weigh its candidates as its next labels come.

These functions spell out the old shapes, which never change again.
"""

from collections import ChainMap
from collections.abc import Mapping

import numpy as np

from fourier_beam.models.forecasting import terms, tuning
from fourier_beam.models.forecasting.candidates import CANDIDATES
from fourier_beam.models.forecasting.effect_regression import refit_shapes
from fourier_beam.models.forecasting.effects import LINE, RELATIVE, TERMS_A_NUMBER, FeatureCounts
from fourier_beam.models.forecasting.fused import arrays
from fourier_beam.models.forecasting.fused.arrays import LAST, NEVER, as_records
from fourier_beam.models.forecasting.fused.storage import STORED
from fourier_beam.models.forecasting.ticks import TickLengths

Arrays = Mapping[str, np.ndarray]

_OLD_MARK = "forecast/rank"  # Only the old form has this array.
_OLD_SINGLE_SUMMARY_FIELDS = 13  # Those by scale follow them.
_VERSION_ARRAYS = ("tags", "mean_weights", "size_weights", "shares", "effect_weights", "is_shift")


def upgraded(
    stored: Arrays, blanks: Arrays, lengths: TickLengths, features: FeatureCounts
) -> Arrays:
    """`blanks` have one entry of each present array. Present arrays are returned as they are."""
    if _OLD_MARK not in stored:
        return stored
    sizes = {"series": len(stored["forecast/span"]), "slot": len(stored["forecast/pool_span"])}
    new = {}
    for name, (axis, _) in STORED.items():
        if name in stored:
            new[name] = stored[name]
        else:
            new[name] = np.repeat(blanks[name][None], sizes[axis], axis=0)
    slots = stored["series/slots"]
    _upgrade_histories(new, lengths)
    _add_month_terms(new)
    _add_feature_terms(new, blanks, features)
    _keep_effects(new, features, slots)
    _resize_versions(new, lengths)
    _upgrade_counts(new)
    _upgrade_scores(new)
    _move_traces(new, stored["scores/trace"], stored[_OLD_MARK], slots)
    return ChainMap(new, stored)  # type: ignore[arg-type]


def _with_fields(rows: np.ndarray, record: np.dtype, place: int) -> np.ndarray:
    """Rows of numbers with zeros for the fields that a record has gained at one place."""
    new_fields = record.itemsize // rows.itemsize - rows.shape[-1]
    return np.insert(rows, [place] * new_fields, 0, axis=-1)


def _with_last_fields(rows: np.ndarray, record: np.dtype) -> np.ndarray:
    return _with_fields(rows, record, rows.shape[-1])


def _lengthened(rings: np.ndarray, newest: np.ndarray, length: int, season: int = 0) -> np.ndarray:
    """Rings of ticks with room for more. An older tick is blank, or with a `season` takes the
    record of the oldest tick that the ring has at its phase.
    """
    old_length = rings.shape[1]
    longer = np.zeros((len(rings), length, rings.shape[2]), rings.dtype)
    every_ring = np.arange(len(rings))
    for age in range(length if season else old_length):
        source_age = age
        while source_age >= old_length:
            source_age -= season
        source = rings[every_ring, (newest - source_age) % old_length]
        longer[every_ring, (newest - age) % length] = source
    return longer


def _upgrade_histories(new: dict[str, np.ndarray], lengths: TickLengths) -> None:
    newest = new["forecast/span"][:, LAST]
    entries = _with_last_fields(new["forecast/slots"], arrays.TICK_ENTRY)
    by_field = as_records(entries, arrays.TICK_ENTRY)
    by_field["newest"] = np.where(by_field["trust"] == 1, by_field["clean"], by_field["fast"])
    new["forecast/slots"] = _lengthened(entries, newest, lengths.kept_ticks)
    summaries = _with_fields(new["forecast/origins"], arrays.SUMMARY, _OLD_SINGLE_SUMMARY_FIELDS)
    new["forecast/origins"] = _lengthened(summaries, newest, lengths.kept_summaries)
    pool_newest = new["forecast/pool_span"][:, LAST]
    pool = _lengthened(new["forecast/pool"], pool_newest, lengths.kept_ticks, lengths.season)
    new["forecast/pool"] = pool
    lifetimes = as_records(new["forecast/lifetimes"], arrays.LIFETIME)
    lifetimes["heard_at"] = np.where(newest == NEVER, 0, newest)


def _add_month_terms(new: dict[str, np.ndarray]) -> None:
    """Their priors are zero."""
    groups = [place.group.name for place in terms.mean_places(waves=0)]
    places = [groups.index("month")] * groups.count("month")
    new["forecast/mean_weights"] = np.insert(new["forecast/mean_weights"], places, 0, axis=-1)
    new["forecast/sums"] = _with_terms(new["forecast/sums"], places)


def _with_terms(sums: np.ndarray, places: list[int]) -> np.ndarray:
    """The sums of a regression with terms that have always been zero."""
    return np.insert(np.insert(sums, places, 0, axis=-1), places, 0, axis=-2)


def _add_feature_terms(new: dict[str, np.ndarray], blanks: Arrays, features: FeatureCounts) -> None:
    """Each number gains its relative term, and long ticks gain the counts of holidays."""
    old_terms_a_number = TERMS_A_NUMBER - 1
    places = [number * old_terms_a_number + RELATIVE for number in range(features.numbers)]
    places += [features.numbers * old_terms_a_number] * features.holiday_counts
    new["forecast/effect_sums"] = _with_terms(new["forecast/effect_sums"], places)
    for name in ("forecast/effect_weights", "forecast/effect_means"):
        new[name] = np.insert(new[name], places, 0, axis=-1)

    usual = np.insert(new["forecast/usual_features"], places, np.nan, axis=-1)
    if features.holiday_counts:
        # Long ticks had a row for each part of the season, and took more samples for a scale.
        new["forecast/scales"] = new["forecast/scales"].copy()
        samples = as_records(new["forecast/scales"], arrays.NUMBER_SCALE)["samples"]
        is_sampling = samples < tuning.SCALE_SAMPLES
        samples[is_sampling] = np.minimum(samples[is_sampling], tuning.LONG_TICK_SAMPLES - 1)
        usual = np.repeat(blanks["forecast/usual_features"][None], len(usual), axis=0)
    new["forecast/usual_features"] = usual


def _keep_effects(new: dict[str, np.ndarray], features: FeatureCounts, slots: np.ndarray) -> None:
    """Start the new parts of the features' effect so that it stays as it is."""
    newest = new["forecast/tags"].argmax(axis=1)
    newest_weights = new["forecast/effect_weights"][np.arange(len(newest)), newest]
    for sums, weights in zip(new["forecast/effect_sums"], newest_weights, strict=True):
        _keep_solution(sums, weights[arrays.EFFECT_WEIGHT], features)
    # A relative term has been of no use in all the old examples, and must earn its weight slowly.
    for start in np.arange(features.numbers) * TERMS_A_NUMBER:
        sums = new["forecast/effect_sums"]
        sums[:, start + RELATIVE, start + RELATIVE] = sums[:, start + LINE, start + LINE]
    _share_out_sums(new, newest_weights[:, arrays.EFFECT_WEIGHT], features, slots)
    # The histories were cleaned with the terms measured from their means in the key.
    term_means = new["forecast/effect_means"].copy()
    term_means[:, arrays.TERM_MEAN] = newest_weights[:, arrays.EFFECT_MEAN]
    new["forecast/term_means"] = term_means[slots]


def _keep_solution(sums: np.ndarray, weights: np.ndarray, features: FeatureCounts) -> None:
    """Set Xᵀy so that the present penalties give the weights that the old ones gave.

    The histories were cleaned with those weights, and a jump would spoil weeks of forecasts.
    """
    products = _products(sums)
    penalties = features.penalties()
    for _ in range(tuning.BEND_ROUNDS):
        refit_shapes(penalties, products.diagonal(), weights, features.numbers)
    sums[:, -1] = products @ weights + penalties * weights


def _share_out_sums(
    new: dict[str, np.ndarray], weights: np.ndarray, features: FeatureCounts, slots: np.ndarray
) -> None:
    """Each series gets its part of the key's examples, as if the shared `weights` had fitted them.

    So its own weights start at zero, and move no faster than if it had always had them.
    """
    rows = _products(new["forecast/effect_sums"])[:, features.own_places()]
    sums = np.concatenate([rows, rows @ weights[:, :, None]], axis=-1)
    series_in_key = np.bincount(slots)[slots]
    new["forecast/own_sums"][:] = sums[slots] / series_in_key[:, None, None]


def _products(sums: np.ndarray) -> np.ndarray:
    """XᵀX, of which a regression's sums have the upper triangle."""
    upper = sums[..., :-1]
    return upper + np.triu(upper, 1).swapaxes(-1, -2)


def _resize_versions(new: dict[str, np.ndarray], lengths: TickLengths) -> None:
    """Long ticks are solved more often, and so keep more versions. Those start as the priors."""
    old_versions = new["forecast/tags"].shape[1]
    sources = np.arange(lengths.kept_versions)
    sources[old_versions:] = arrays.PRIOR_VERSION
    for name in _VERSION_ARRAYS:
        new[f"forecast/{name}"] = new[f"forecast/{name}"][:, sources]


def _upgrade_counts(new: dict[str, np.ndarray]) -> None:
    new["forecast/counts"] = _with_last_fields(new["forecast/counts"], arrays.COUNTS)
    counts = as_records(new["forecast/counts"], arrays.COUNTS)
    counts["newest_series"] = counts["series"]
    typical_spreads = np.where(counts["mean_log_spread"], np.exp(counts["mean_log_spread"]), 0.0)
    is_solved = new["forecast/tags"] != NEVER
    new["forecast/typical_spreads"] = np.where(is_solved, typical_spreads[:, None], 0.0)


def _upgrade_scores(new: dict[str, np.ndarray]) -> None:
    """Up to now, every simple forecast counts as last season's label."""
    for name in ("scores/series_scores", "scores/lead_scores"):
        new[name] = _with_last_fields(new[name], arrays.SCORE)
    by_lead = as_records(new["scores/lead_scores"], arrays.SCORE)
    by_lead["baseline_squared"] = by_lead["naive_squared"]
    by_lead["baseline_absolute"] = by_lead["naive_absolute"]
    by_series = as_records(new["scores/series_scores"], arrays.SCORE)
    rivals = as_records(new["scores/series_rivals"], arrays.RIVALS)
    rivals["squared"] = by_series["naive_squared"][:, None].repeat(CANDIDATES, axis=1)
    rivals["absolute"] = by_series["naive_absolute"][:, None].repeat(CANDIDATES, axis=1)


def _move_traces(
    new: dict[str, np.ndarray], traces: np.ndarray, ranks: np.ndarray, slots: np.ndarray
) -> None:
    """A key had the traces of its first few series, by rank. A point began with its tick."""
    for series in np.flatnonzero((ranks > 0) & (ranks <= traces.shape[1])):
        ring = traces[slots[series], ranks[series] - 1]
        ticks = np.nan_to_num(ring[:, 0], nan=NEVER)
        is_recent = (ticks > ticks.max() - len(ring)) & (ticks != NEVER)
        new["scores/series_trace"][series, is_recent] = ring[is_recent, 1:]
        new["scores/traced_until"][series] = ticks.max()
