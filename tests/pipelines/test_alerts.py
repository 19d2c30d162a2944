"""The example alert rules, by Prometheus's own tool."""

import re
from pathlib import Path

import yaml

from tests.helpers import events
from tests.live import Server, Topic, fetch, metric
from tests.servers.fixtures import need
from tests.test_package import call

RULES = Path(__file__).parents[2] / "templates" / "prometheus" / "alerts.yml"


def test_bad_labels_and_silence_page_someone(tmp_path):
    need("promtool")
    series = {
        'fourier_beam_incidents{kind="label_rate"}': "0x9 1x19 0x50",
        'fourier_beam_incidents{kind="loss"}': "0x9 1x39 0x30",
        'fourier_beam_incidents{kind="published_loss"}': "0x59 1x20",
        "fourier_beam_predicted_total": "0+100x30 3000x50",
    }

    def fires(name, minute, *alerts):
        return {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": list(alerts)}

    bad = {
        "exp_labels": {"kind": "label_rate", "severity": "page"},
        "exp_annotations": {"summary": "The labels look wrong (label_rate); see alarms/."},
    }
    silent = {
        "exp_labels": {"severity": "page"},
        "exp_annotations": {"summary": "No event has been predicted for half an hour."},
    }
    changed = {
        "exp_labels": {"severity": "ticket"},
        "exp_annotations": {"summary": "The stream is not as usual; see alarms/."},
    }
    behind = "The model is behind the events, and what it publishes has over 10% more loss."
    worse = {
        "exp_labels": {"kind": "published_loss", "severity": "ticket"},
        "exp_annotations": {"summary": behind},
    }
    case = {
        "input_series": [{"series": name, "values": own} for name, own in series.items()],
        "alert_rule_test": [
            fires("FourierBeamBadLabels", 5),
            fires("FourierBeamBadLabels", 12, bad),
            fires("FourierBeamStreamChanged", 28),
            fires("FourierBeamStreamChanged", 47, changed),
            fires("FourierBeamPublishesWorse", 62, worse),
            fires("FourierBeamSilent", 40),
            fires("FourierBeamSilent", 70, silent),
        ],
        "interval": "1m",
    }
    (tmp_path / "test.yml").write_text(yaml.dump({"rule_files": [str(RULES)], "tests": [case]}))
    assert "SUCCESS" in call("promtool", "check", "rules", RULES)
    assert "SUCCESS" in call("promtool", "test", "rules", tmp_path / "test.yml")


def test_every_metric_of_the_rules_is_exported(start, broker):
    (topic := Topic()).send(events(300)[["id", "ts", "x", "c", "y"]], rows=10)
    job = start(topic, "--metrics-port", 0, port=broker.kind).says("metrics are on")
    port = int(re.search(r"metrics are on 127.0.0.1 port (\d+)", job.out)[1])
    job.until(lambda: metric(port, "fourier_beam_predicted_total") == 300)
    with Server(job.reaches("predicted", 300).folder) as server:
        server.ask("/v1/models/default:predict", {"instances": [{"x": 1}]})
        exported = fetch(port, "/metrics")[1] + fetch(server.port, "/metrics")[1]
    names = set(re.findall(r"fourier_beam_\w+", RULES.read_text()))
    assert len(names) == 9
    assert names <= set(re.findall(r"^fourier_beam_\w+", exported, re.M))
    job.stop()
