"""`fourier-beam serve`, as a process, over HTTP: what it answers."""

import gzip
import http.client
import json
import math
import threading
import time
import zlib
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from benchmarks.commands import until
from fourier_beam import Learner, Scorer
from fourier_beam.pipelines.commands.serve import paths_by_name
from fourier_beam.pipelines.server.bodies import MOST_BYTES, MOST_INSTANCES
from fourier_beam.pipelines.server.field_counts import MOST_UNKNOWN_NAMES
from tests.helpers import events, spec
from tests.live import Server, samples

FRAME = events(900)
ROW = {"ts": "2024-03-20T12:00", "x": 0.5, "c": "a", "shop": "north"}
PREDICT = "/v1/models/default:predict"
RANK = "/v1/models/default:rank"
GZIP = {"Content-Encoding": "gzip"}


def saved_by_shop(folder):
    learner = Learner(spec(key="shop", shards=2))
    learner.learn(FRAME[:300])
    learner.save(folder)
    return learner


@pytest.fixture
def learner(tmp_path):
    return saved_by_shop(tmp_path)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The default model's path holds an equals sign. The challenger has a vector and a cross."""
    root = tmp_path_factory.mktemp("served")
    saved_by_shop(root / "day=1")
    vectors = list(np.random.default_rng(0).normal(size=(300, 3)))
    challenger = Learner(spec(numeric="x,taste", vector_length="taste=3", cross="c:shop"))
    challenger.learn(FRAME[:300].assign(taste=vectors))
    challenger.save(root / "new")
    return {"default": root / "day=1", "challenger": root / "new"}


@pytest.fixture(scope="module")
def server(folders):
    """A test that counts has a model of its own, under another name."""
    names = {"challenger": "challenger", "misspelt": "challenger", "flooded": "default"}
    flags = [f"--checkpoint={name}={folders[source]}" for name, source in names.items()]
    with Server("overridden", f"--checkpoint={folders['default']}", *flags) as started:
        yield started


def predictions(server, body, path=PREDICT):
    status, answer = server.ask(path, body)
    assert status == 200, answer
    return answer["predictions"]


def test_each_instance_gets_its_prediction_or_its_own_reason(server, folders):
    assert "127.0.0.1" in server.first_line
    scorer = Scorer.load(folders["default"])
    unscored_before = server.metric("fourier_beam_unscored_instances_total")
    undated = {name: value for name, value in ROW.items() if name != "ts"}
    bad = [ROW | {"x": "many"}, 7, ROW | {"ts": "soon"}, ROW | {"shop": "moon"}]
    first, *refused, now = predictions(server, {"instances": [ROW, *bad, undated]})
    assert first["prediction"] == scorer.predict([ROW])[0]["prediction"]
    assert [row["reason"][:13] for row in refused] == [
        "x is not a fi",
        "not a JSON ob",
        "ts is not a t",
        "no model has ",
    ]
    assert abs(pd.Timestamp(now["time"]).timestamp() - time.time()) < 60
    assert predictions(server, {"instances": []}) == []
    assert len(predictions(server, {"instances": [ROW] * 2000})) == 2000
    assert server.metric("fourier_beam_unscored_instances_total") == unscored_before + 4


def test_a_request_that_cannot_be_answered_gets_the_cause(server):
    too_many = MOST_INSTANCES + 1
    for path, body, status, words in [
        (PREDICT, b"{", 400, "not JSON"),
        (PREDICT, b'{"instances": [NaN, "\\ud800"]}', 400, "not JSON"),
        (PREDICT, b"[" * 100_000 + b"NaN", 400, "not JSON"),
        (PREDICT, gzip.compress(b"{}"), 400, "Content-Encoding"),
        (PREDICT, [ROW], 400, "instances"),
        (PREDICT, ROW, 400, "instances"),
        (PREDICT, {"instances": [ROW], "contxt": {}}, 400, "did you mean 'context'?"),
        (PREDICT, {"instances": [ROW], "top_k": 1}, 400, "it is for :rank"),
        (PREDICT, {"instances": [ROW], "context": []}, 400, "must be an object"),
        (PREDICT, {"instances": [], "inputs": []}, 400, "not both"),
        (PREDICT, {"inputs": {"x": [1, 2], "c": ["a"]}}, 400, "equally long"),
        (PREDICT, {"inputs": {"x": [1], "c": "a"}}, 400, "must be a list"),
        (RANK, {"instances": [ROW], "top_k": 0}, 400, "top_k"),
        (RANK, {"instances": [ROW], "topk": 1}, 400, "did you mean 'top_k'?"),
        (PREDICT, {"instances": [{}] * too_many}, 413, "10,000 instances"),
        (RANK, {"inputs": {"x": [1] * too_many}}, 413, "10,000 instances"),
        (PREDICT, b" " * (MOST_BYTES + 1), 413, "4 MiB"),
        (PREDICT, None, 405, "POST"),
        ("/v1/models/default/metadata", {}, 405, "GET"),
        ("/v1/models/other:predict", {"instances": []}, 404, "/v1/models/challenger"),
    ]:
        found, answer = server.ask(path, body)
        assert (found, words in answer["error"]) == (status, True), answer


def test_a_body_in_chunks_has_the_same_limit(server):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
        connection.request("POST", PREDICT, iter([b" " * MOST_BYTES, b"{}"]))
        assert connection.getresponse().status == 413


def test_gzip_is_taken_up_to_the_limit_of_any_body(server):
    body = json.dumps({"instances": [ROW]}).encode()
    expected = server.ask(PREDICT, body)
    assert server.ask(PREDICT, gzip.compress(body.ljust(MOST_BYTES)), GZIP) == expected
    assert server.ask(PREDICT, body, {"Content-Encoding": "UTF-8"}) == expected
    for data, headers, status, words in [
        (gzip.compress(body.ljust(MOST_BYTES + 1)), GZIP, 413, "inflated"),
        (gzip.compress(body)[:-9], GZIP, 400, "not gzip"),
        (body, GZIP, 400, "not gzip"),
        (zlib.compress(body), {"Content-Encoding": "deflate"}, 415, "gzip"),
    ]:
        found, answer = server.ask(PREDICT, data, headers)
        assert (found, words in answer["error"]) == (status, True), answer


def test_the_forms_of_tensorflow_serving_and_kserve_give_the_same_answers(server):
    rows = [ROW, ROW | {"x": None}, ROW | {"shop": "moon"}]
    expected = predictions(server, {"instances": rows})
    extras = {"signature_name": "serving_default", "parameters": {}, "id": "7"}
    assert predictions(server, {"inputs": rows} | extras) == expected

    odd = [ROW | {"x": math.nan}, ROW | {"x": -math.inf}]
    with_nan, with_infinity = predictions(server, {"instances": odd})
    assert with_nan["prediction"] == expected[1]["prediction"]
    assert with_infinity["reason"] == "x is not a finite number"

    columns = {name: [row[name] for row in rows] for name in ROW}
    outputs = server.ask(PREDICT, {"inputs": columns})[1]["outputs"]
    assert outputs["prediction"] == [row["prediction"] for row in expected]
    assert outputs["reason"] == [None, None, expected[2]["reason"]]


def test_a_context_and_a_ranking_agree_with_whole_instances(server):
    context = {"ts": ROW["ts"], "shop": "north"}
    candidates = [{"x": x, "c": c} for x in (-1, 0, 2) for c in "abcde"]
    whole = predictions(server, {"instances": [context | one for one in candidates]})
    scores = [row["prediction"] for row in whole]
    body = {"context": context, "instances": candidates}
    assert [row["prediction"] for row in predictions(server, body)] == pytest.approx(scores)

    order = sorted(range(len(scores)), key=lambda index: -scores[index])
    for options, count in (({}, 10), ({"top_k": 3}, 3)):
        ranking = server.ask(RANK, body | options)[1]["ranking"]
        assert [entry["index"] for entry in ranking] == order[:count]
        assert ranking[0]["prediction"] == pytest.approx(max(scores))

    spoilt = {"context": context, "instances": [{"x": "many"}, {"cost": 1}], "top_k": 1}
    answer = server.ask(RANK, spoilt)[1]
    assert answer["unscored"] == [{"index": 0, "reason": "x is not a finite number"}]
    assert "none of its fields" in answer["ranking"][0]["warning"]


def test_each_model_answers_under_its_name_and_its_id(server, folders):
    assert server.ask("/v1/models")[1]["models"][:2] == ["default", "challenger"]
    ids = set()
    for name, folder in folders.items():
        scorer = Scorer.load(folder)
        path = f"/v1/models/{name}"
        counted_before = server.metric("fourier_beam_instances_total", model=name)
        predicted = server.ask(f"{path}:predict", {"instances": [ROW]})[1]
        ranked = server.ask(f"{path}:rank", {"instances": [ROW]})[1]
        status = server.ask(path)[1]
        metadata = server.ask(f"{path}/metadata")[1]
        assert predicted["predictions"][0]["prediction"] == scorer.predict([ROW])[0]["prediction"]
        assert (status["name"], status["ready"]) == (name, True)
        for answer in (predicted, ranked, status, metadata):
            assert answer["model_id"] == scorer.model_id
        assert server.metric("fourier_beam_instances_total", model=name) == counted_before + 2
        assert server.metric("fourier_beam_model_version", model=name) == scorer.version
        ids.add(scorer.model_id)
    assert len(ids) == 2


def test_the_metadata_has_the_fields_that_a_client_sends(server):
    by_shop = server.ask("/v1/models/default/metadata")[1]
    assert by_shop["task"] == "binary"
    assert {"name": "shop", "kind": "key"} in by_shop["fields"]
    challenger = server.ask("/v1/models/challenger/metadata")[1]
    assert challenger["fields"] == [
        {"name": "x", "kind": "numeric"},
        {"name": "taste", "kind": "vector", "length": 3},
        {"name": "c", "kind": "categorical"},
        {"name": "shop", "kind": "categorical"},
        {"name": "ts", "kind": "time"},
        {"name": "id", "kind": "id"},
    ]
    assert challenger["crosses"] == [["c", "shop"]]


def field_counts(server, kind, model):
    series = samples(server.port, f"fourier_beam_{kind}_fields_total")
    return {one.labels["field"]: one.value for one in series if one.labels["model"] == model}


def test_a_misspelt_field_is_counted_and_logged_once(server):
    whole = {"X": 1, "taste": [1, 2, 3], "c": "a", "shop": "north", "y": 1}
    misspelt = {"x": 1, "tastes": [1, 2, 3], "c": None, "shop": "north"}
    body = {"instances": [whole, misspelt, {"features": {"shop": "north"}}, {}]}
    for times in (1, 2):
        rows = predictions(server, body, "/v1/models/misspelt:predict")
        assert ["warning" in row for row in rows] == [False, False, True, False]
        missing = {"x": 2 * times, "taste": 3 * times, "c": 3 * times, "shop": 2 * times}
        unknown = {"tastes": times, "features.shop": times}
        assert field_counts(server, "missing", "misspelt") == missing
        assert field_counts(server, "unknown", "misspelt") == unknown
    assert server.metric("fourier_beam_featureless_instances_total", model="misspelt") == 2

    predictions(server, {"instances": [whole | {"a\nb": 1}]}, "/v1/models/misspelt:predict")
    until(lambda: server.said(r"'a\nb'"))
    assert len(server.said("model misspelt")) == 4
    assert server.said("field 'tastes'; did you mean 'taste'?")
    assert server.said("field 'features.shop'; did you mean 'shop'?")
    assert server.said("model misspelt was asked about an instance with no value for 'c', 'x'")


def test_a_misspelt_field_gets_a_hint_though_the_model_spells_it_in_capitals(tmp_path):
    learner = Learner(spec(numeric="UNIT PRICE"))
    learner.learn(FRAME[:100].rename(columns={"x": "UNIT PRICE"}))
    learner.save(tmp_path)
    with Server(tmp_path) as server:
        predictions(server, {"instances": [{"ts": ROW["ts"], "c": "a", "unit_prize": 1}]})
    assert server.said("field 'unit_prize'; did you mean 'UNIT PRICE'?")


def test_unknown_names_have_a_bound(server):
    instances = [ROW | {f"{number}{'!' * 500}": 1} for number in range(300)]
    predictions(server, {"instances": instances}, "/v1/models/flooded:predict")
    counts = field_counts(server, "unknown", "flooded")
    assert counts.pop("(other)") == 300 - MOST_UNKNOWN_NAMES
    assert len(counts) == MOST_UNKNOWN_NAMES
    assert max(map(len, counts)) == 100


@pytest.mark.parametrize("workers", [1, 2])
def test_checkpoints_are_swapped_in_and_a_damaged_one_is_skipped(learner, tmp_path, workers):
    answers, done = [], threading.Event()
    with Server(tmp_path, "--refresh=0.1s", f"--workers={workers}") as server:

        def ask():
            while not done.wait(0.01):
                answers.append(server.ask(PREDICT, {"instances": [ROW]}))

        def serves(model):
            expected = model.predict([ROW])[0]["prediction"]
            until(
                lambda: (
                    [body["predictions"][0]["prediction"] for _, body in answers[-9:]]
                    == [expected] * 9
                )
            )

        (asking := threading.Thread(target=ask)).start()
        try:
            serves(learner)
            learner.learn(FRAME[300:600])
            learner.save(tmp_path)
            serves(learner)
            for path in tmp_path.glob("checkpoints/00000002-*.*"):
                path.with_name(path.name.replace("00000002", "00000003")).write_bytes(
                    path.read_bytes()[:-9]
                )
            time.sleep(0.5)
            serves(learner)
            learner.learn(FRAME[600:])
            learner.save(tmp_path)
            serves(learner)
        finally:
            done.set()
            asking.join()
        assert {status for status, _ in answers} == {200}
        until(lambda: server.metric("fourier_beam_instances_total") == len(answers))
    # In every worker, an id stands for one model and a model has one id.
    pairs = {(body["model_id"], body["predictions"][0]["prediction"]) for _, body in answers}
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values())) == 3


def test_the_last_bare_path_is_served(server):
    assert paths_by_name(["a", "new=b", "c", "a"]) == {"default": "a", "new": "b"}
    assert "overridden" not in server.first_line
    until(lambda: server.said("only the last bare --checkpoint is served"))


def test_a_path_that_exists_is_not_taken_for_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day=1").mkdir()
    assert paths_by_name(["day=1", "old=day=0"]) == {"default": "day=1", "old": "day=0"}
    assert paths_by_name(["gs://bucket/day=2"]) == {"default": "gs://bucket/day=2"}


def test_a_mistake_is_one_line(cli, learner, tmp_path, monkeypatch):
    for flags, port_variable, words in [
        (["--checkpoint", f"other={tmp_path / 'none'}"], "", "no checkpoint"),
        (["--checkpoint", "other="], "", "has no path"),
        (["--checkpoint", f"default={tmp_path}"], "", "two models are named default"),
        (["--timeout", "0s"], "", "longer than zero"),
        (["--port", 99999], "http", "cannot listen"),
        ([], "http", "the variable PORT"),
        ([], "77777", "port 77777"),
    ]:
        monkeypatch.setenv("PORT", port_variable)
        status, _, err = cli("serve", "--checkpoint", tmp_path, *flags)
        assert (status, err.count("\n"), words in err) == (2, 1, True)


def test_a_scorer_reads_only_what_predicts_and_checks_that(learner, tmp_path):
    expected = Scorer.load(tmp_path).predict(FRAME)
    for name, is_read in (
        ("default/network/weights_squares", False),
        ("default/network/weights", True),
    ):
        for shard, path in enumerate(sorted(tmp_path.glob("checkpoints/*.safetensors"))):
            own = learner._driver.shards[shard].state[name].tobytes()
            path.write_bytes(path.read_bytes().replace(own, bytes(len(own))))
        if is_read:
            with pytest.raises(ValueError, match="fails its checksum"):
                Scorer.load(tmp_path)
        else:
            pd.testing.assert_frame_equal(Scorer.load(tmp_path).predict(FRAME), expected)
