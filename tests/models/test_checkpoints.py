import functools
import hashlib
import json
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest
import safetensors.numpy
import safetensors.torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fourier_beam import Learner, UsageError
from fourier_beam.operators.checkpoints.encoding import Checkpoint, DamagedError, restore
from fourier_beam.operators.checkpoints.files import is_kept
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.labels import parse_labels
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.learning.chunks import End, KnownLabels, OrderedEvents
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.queues import fragments
from tests.helpers import assert_same, events, learn, spec, split

FRAME = events()


@pytest.fixture
def saved(tmp_path):
    """Two checkpoints: after 500 events and after 1,000."""
    learner = Learner(spec(label_delay="3h"))
    for start in (0, 500):
        learner.learn(FRAME[start : start + 500])
        learner.save(tmp_path)
    return tmp_path / "checkpoints"


def newest_files(folder):
    header = json.loads((folder / "00000002-shard-000.json").read_text())
    segment = f"segments/shard-000/{header['segments']['waiting'][0][0]}.arrow"
    names = ("00000002-shard-000.json", "00000002-shard-000.safetensors", segment)
    return [folder / name for name in names]


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("harm", ["cut", "flip", "delete"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(saved, which, harm):
    path = newest_files(saved)[which]
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0x41
    if harm == "delete":
        path.unlink()
    else:
        path.write_bytes(data if harm == "flip" else data[: len(data) // 3])
    assert Learner.load(saved).summary()["predicted"] == 500


@functools.cache
def joining():
    """A keyed checkpoint with events and labels that wait."""
    frame, labels = split(events(200, days=3))
    learner = Learner(spec(key="shop", shards=1, label_timeout="6h", label_time="known", hidden=4))
    learner.learn(frame, labels)
    return Checkpoint.of(learner._driver.shards[0].snapshot())


def opened(body, tensors=None, more=None):
    """As an editor would leave it who took care of the checksums."""
    tensors = tensors or joining().tensors
    body = body | {"tensors_sha256": hashlib.sha256(tensors).hexdigest()}
    body.pop("checksum", None)
    body["checksum"] = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
    files = {segment.name: segment.to_bytes() for segment in joining().fragments} | (more or {})
    return restore(json.dumps(body).encode(), tensors, files.__getitem__, Shard.restored)


@settings(max_examples=100)
@given(
    st.sampled_from(["settings", "recipes", "progress", "segments"]),
    st.integers(0, 99),
    st.sampled_from([None, True, -1, 2**70, 1.5, "", "\ud800", [], [1], {"a": 1}, [["../x", 0]]]),
)
def test_an_edited_header_is_refused_or_goes_on(part, place, value):
    body = json.loads(joining().header)
    name = sorted(body[part])[place % len(body[part])]
    body[part][name] = value
    try:
        shard = opened(body)
    except UsageError:
        assert repr(body) != repr(json.loads(joining().header))
        return
    if part != "settings":  # Those are coerced, as flags are.
        assert type(value) is type(json.loads(joining().header)[part][name])
    before, (frame, labels) = shard.progress.predicted, split(events(50, 1, start="2024-03-07"))
    parser = Parser(shard.spec)
    later, rejected = parser.parse(pa.table(frame.assign(id=frame.id + 1000)))
    # The edit has named another column, or has sent the events to shards that are not opened here.
    if rejected or shard.spec.shard_count > 1:
        assert part == "settings"
        return
    known = parse_labels(parser, pa.table(labels.assign(id=labels.id + 1000)))[0]
    shard.progress.finished = False
    reports = list(ShardDriver([shard]).run([KnownLabels(known, 0), OrderedEvents(later), End()]))
    made = pa.concat_tables(report.predictions for report in reports if report.predictions)
    assert shard.progress.predicted - before == len(made) == len(later)
    assert ((made["prediction"].to_numpy() > 0) & (made["prediction"].to_numpy() < 1)).all()


@pytest.mark.parametrize(
    ("part", "edit"),
    [
        ("segments", {"held": [["../x", 0]]}),
        ("settings", {"label_timeout": None}),
        ("progress", {"keys": [""]}),
    ],
)
def test_a_header_that_does_not_fit_its_files_is_refused(part, edit):
    body = json.loads(joining().header)
    with pytest.raises(DamagedError):
        opened(body | {part: body[part] | edit})


@pytest.mark.parametrize("edit", ["empty", "longer", "type"])
def test_an_array_of_another_size_or_type_is_refused(edit):
    arrays = safetensors.numpy.load(joining().tensors)
    for name in ("default/network/weights", "table/entries", "clock", "recent/notes"):
        array = arrays[name]
        odd = {"empty": array[:0], "longer": array.repeat(2, 0), "type": array.astype("int8")}
        tensors = safetensors.numpy.save(arrays | {name: odd[edit]})
        with pytest.raises(DamagedError):
            opened(json.loads(joining().header), tensors)


@pytest.mark.parametrize(
    ("role", "name", "value"),
    [
        ("coming", "label", None),
        ("known", "rank", "text"),
        ("pending", "numeric", None),
        ("pending", "slot", 10**9),
        ("pending", "memo:default/blend", 1.0),
        *(("pending", "memo:default/values", [odd]) for odd in (-0.1, 1.1, float("nan"))),
    ],
)
def test_an_edited_segment_is_refused(role, name, value):
    body = json.loads(joining().header)
    entry = body["segments"][role][0]
    [table] = (tables.from_bytes(s.to_bytes()) for s in joining().fragments if s.name == entry[0])
    keeps_type = value is None or isinstance(value, list)
    odd = pa.array([value] * len(table), table[name].type if keeps_type else None)
    data = tables.to_bytes(tables.with_column(table, name, odd))
    entry[0] = fragments.name_of(data)
    with pytest.raises(DamagedError):
        opened(body, more={entry[0]: data})


def test_with_none_sound_the_error_says_so(saved):
    for path in saved.glob("*.safetensors"):
        path.write_bytes(b"")
    with pytest.raises(UsageError, match=r"00000002-shard-000 is damaged.*no older one"):
        Learner.load(saved)


def test_a_newer_format_is_refused_not_skipped(saved):
    path = newest_files(saved)[0]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(UsageError, match="format version 99; upgrade"):
        Learner.load(saved)


def test_an_older_checkpoint_loads_by_its_file(saved):
    assert Learner.load(saved / "00000001-shard-000.json").summary()["predicted"] == 500


def test_the_weights_load_without_the_rest(saved):
    expected = Learner.load(saved).predict(FRAME)
    newest_files(saved)[2].unlink()
    assert_same(Learner.load(saved, weights_only=True).predict(FRAME), expected)
    assert safetensors.torch.load_file(newest_files(saved)[1])["default/network/weights"].any()


def test_a_checkpoint_predicts_with_no_beam_no_torch_and_no_unpickling_of_it(saved):
    script = f"""
import sys, pandas as pd
from fourier_beam import Learner
learner = Learner.load({str(saved)!r})
row = pd.DataFrame({{"id": [1], "ts": ["2024-04-01"], "x": [1], "c": ["a"]}})
print(learner.predict(row).prediction[0])
assert not {{"apache_beam", "torch", "google.cloud"}} & set(sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    row = pd.DataFrame({"id": [1], "ts": ["2024-04-01"], "x": [1], "c": ["a"]})
    assert float(printed) == Learner.load(saved).predict(row).prediction[0]
    assert {path.suffix for path in saved.rglob("*.*")} == {".json", ".safetensors", ".arrow"}


def test_settings_that_shape_the_model_cannot_change(saved):
    with pytest.raises(UsageError, match="--seed was 0, now 1; --hidden was 32, now 8"):
        Learner.load(saved, hidden=8, seed=1)


def test_old_checkpoints_thin_out():
    kept = []
    for newest in range(1, 1001):
        kept = [number for number in (*kept, newest) if is_kept(number, newest)]
    assert kept[-3:] == [998, 999, 1000]
    assert len(kept) <= 13
    assert kept[0] <= 512


def test_long_waits_spill_to_disk_and_stay_out_of_the_model_s_file(tmp_path, monkeypatch):
    frame = events(40_000, days=20)
    expected = learn(frame, label_delay="7d")
    monkeypatch.setattr(fragments, "MEMORY_BYTES", 1)
    learner, parts = Learner(spec(label_delay="7d")), []
    for start in range(0, len(frame), 5000):
        parts.append(learner.learn(frame[start : start + 5000]))
        learner.save(tmp_path)
    assert_same(pd.concat(parts), expected)
    assert learner._driver.shards[0].buffer.waiting.entries[-1][0].spill
    sizes = {
        end: max(p.stat().st_size for p in tmp_path.rglob(f"*.{end}"))
        for end in ("arrow", "safetensors")
    }
    assert sizes["safetensors"] < sizes["arrow"] / 3
