"""The model handler in Beam's RunInference."""

import shutil
import time
from types import SimpleNamespace

import apache_beam as beam
import pandas as pd
import pytest
from apache_beam.ml.inference.base import ModelMetadata, RunInference
from apache_beam.options.pipeline_options import PipelineOptions

from benchmarks.commands import until
from fourier_beam import FourierModelHandler, Learner, Scorer
from fourier_beam.models.errors import log
from fourier_beam.operators.scoring import current_model
from tests.helpers import assert_same, events, spec
from tests.operators.collect import IN_PROCESS, Collected

FRAME = events(600)[["id", "ts", "shop", "x", "c", "y"]]
NEW = FRAME[400:].drop(columns="y")


@pytest.fixture
def learner(tmp_path):
    learner = Learner(spec(key="shop"))
    learner.learn(FRAME[:200])
    learner.save(tmp_path / "model")
    return learner


def scored(folder, examples, handler, options=IN_PROCESS, side=None):
    collected = Collected(folder)
    with beam.Pipeline(options=PipelineOptions(options)) as pipeline:
        updates = side and pipeline | "Side" >> beam.Create([ModelMetadata(side, "new")])
        results = (
            pipeline | beam.Create(examples) | RunInference(handler, model_metadata_pcoll=updates)
        )
        collected("predictions", results | beam.Map(lambda result: result.inference))
    return collected


def test_several_workers_give_the_learner_s_predictions(learner, tmp_path):
    handler = FourierModelHandler(tmp_path / "model", max_batch_size=17)
    options = [*IN_PROCESS, "--direct_num_workers=2", "--direct_running_mode=multi_threading"]
    found = scored(tmp_path, NEW.to_dict("records"), handler, options).frame()
    assert_same(found, learner.predict(NEW))


def test_a_bad_example_gets_a_reason_and_the_rest_are_scored(learner, tmp_path):
    handler, good = FourierModelHandler(tmp_path / "model"), NEW.to_dict("records")[0]
    results = list(handler.run_inference(["{", good | {"x": "?!"}, good], handler.load_model()))
    reasons = [result.inference.get("reason") for result in results]
    assert reasons == ["not valid JSON", "x is not a finite number", None]
    assert results[2].inference["prediction"] == learner.predict(NEW).prediction[0]


def test_a_new_checkpoint_is_swapped_in_while_the_pipeline_runs(learner, tmp_path):
    before, path = learner.predict(NEW[:100]), str(tmp_path / "model")

    def examples(_):
        yield from NEW[:100].to_dict("records")
        (later := Learner.load(path)).learn(FRAME[200:400])
        later.save(path)
        yield from NEW[100:].to_dict("records")

    collected, handler = (
        Collected(tmp_path),
        FourierModelHandler(path, refresh="0s", max_batch_size=1),
    )
    with beam.Pipeline(options=PipelineOptions(IN_PROCESS)) as pipeline:
        results = pipeline | beam.Impulse() | beam.FlatMap(examples) | RunInference(handler)
        collected("predictions", results | beam.Map(lambda result: result.inference))
    after = Learner.load(path).predict(NEW[100:])
    assert after.model_version.min() > before.model_version.max()
    # Batching reads one example ahead, so the one at the swap may go either way.
    assert_same(collected.frame().query("id != 499"), pd.concat([before[:99], after]))


def test_a_side_input_names_the_checkpoint(learner, tmp_path):
    expected = learner.predict(NEW)
    learner.learn(FRAME[200:400])
    learner.save(tmp_path / "model")
    older = str(tmp_path / "model" / "checkpoints" / "00000001-shard-000.json")
    handler = FourierModelHandler(tmp_path / "model")
    assert_same(scored(tmp_path, NEW.to_dict("records"), handler, side=older).frame(), expected)


def test_a_damaged_new_checkpoint_leaves_the_old_one_serving(learner, tmp_path):
    handler = FourierModelHandler(tmp_path / "model", refresh="0s")
    model = handler.load_model()
    for path in tmp_path.glob("model/checkpoints/*.json"):
        path.rename(path.with_name("9" + path.name[1:]))
    results = handler.run_inference(NEW.to_dict("records"), model)
    assert [r.inference["prediction"] for r in results] == learner.predict(NEW).prediction.tolist()


def test_a_result_can_have_the_model_s_id_and_a_warning(learner, tmp_path):
    good = NEW.to_dict("records")[0]
    misspelt = {"ts": good["ts"], "shop": "north", "cost": 1}
    handler = FourierModelHandler(tmp_path / "model", with_model_id=True)
    first, second = handler.run_inference([good, misspelt], handler.load_model())
    assert first.model_id == str(tmp_path / "model")
    assert first.inference["model_id"] == Scorer.load(tmp_path / "model").model_id
    assert "warning" not in first.inference
    assert "none of its fields" in second.inference["warning"]


@pytest.fixture
def warnings(monkeypatch):
    lines = []
    monkeypatch.setattr(log, "warning", lambda text, *values: lines.append(text % values))
    return lines


@pytest.mark.parametrize("first", ["json", "safetensors"])
def test_a_checkpoint_that_is_copied_bit_by_bit_is_served_once_it_is_whole(
    learner, tmp_path, first
):
    served = shutil.copytree(tmp_path / "model", tmp_path / "served")
    model = FourierModelHandler(served, refresh="0s").load_model()
    old = model.scorer
    learner.learn(FRAME[200:400])
    learner.save(tmp_path / "model")
    files = sorted(tmp_path.glob("model/checkpoints/00000002-*"))
    for file in sorted(files, key=lambda file: file.suffix != f".{first}"):
        data = file.read_bytes()
        for size in (len(data) // 2, len(data)):
            model.refresh()
            assert model.scorer is old
            (served / "checkpoints" / file.name).write_bytes(data[:size])

    new_id = Scorer.load(tmp_path / "model").model_id
    until(lambda: model.refresh() or model.scorer.model_id == new_id, 120)


def test_a_checkpoint_that_stays_damaged_is_tried_ever_more_seldom(learner, tmp_path, monkeypatch):
    model = FourierModelHandler(tmp_path / "model", refresh="10s").load_model()
    learner.learn(FRAME[200:400])
    learner.save(tmp_path / "model")
    (tmp_path / "model" / "checkpoints" / "00000002-shard-000.safetensors").write_bytes(b"")
    clock = SimpleNamespace(now=time.monotonic(), time=time.time)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(current_model, "time", clock)
    for _ in range(60):
        clock.now += 11
        model.refresh()
    assert 4 < model.failures < 10


def test_a_checkpoint_with_other_features_is_served_with_a_warning(learner, tmp_path, warnings):
    model = FourierModelHandler(tmp_path / "model", refresh="0s").load_model()
    learner.learn(FRAME[200:400])
    learner.save(tmp_path / "model")
    model.refresh()
    assert not warnings
    shutil.rmtree(tmp_path / "model")
    Learner(spec(numeric=[], categorical="c,shop")).save(tmp_path / "model")
    model.refresh()
    (warning,) = warnings
    assert warning.endswith("it adds 'shop' (categorical) and drops 'x' (numeric)")
    assert model.scorer.spec.features == ("c", "shop")
