"""The check of a request's fields, against the same check done one whole row at a time."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from fourier_beam.operators.events.records import flat_record
from fourier_beam.operators.scoring.fields import FieldCheck, Findings
from tests.helpers import spec

CHECK = FieldCheck(spec(numeric="x,user.age", categorical="c", cross="c:shop", keep="note"))
FEATURES = {"x", "user.age", "c", "shop"}
OTHERS = {"ts", "y", "id", "note"}

VALUES = st.sampled_from([1, "a", None, [1, 2]])
NAMES = st.sampled_from(["X", "c", "shop", "TS", "y", "note", "cost", "c:shop"])
USERS = st.fixed_dictionaries({}, optional={"age": VALUES, "city": VALUES})
RECORDS = st.builds(
    dict.__or__,
    st.dictionaries(NAMES, VALUES, max_size=4),
    st.fixed_dictionaries({}, optional={"user": USERS.filter(bool)}),
)


def row_by_row(rows, context):
    findings = Findings(missing=Counter(), unknown=Counter(), featureless=[])
    for place, row in enumerate(rows):
        if not isinstance(row, dict):
            continue
        whole = flat_record(context) | flat_record(row)
        whole = {name.lower(): value for name, value in whole.items()}
        findings.missing.update(name for name in FEATURES if whole.get(name) is None)
        findings.unknown.update(whole.keys() - FEATURES - OTHERS)
        names = {name.lower() for name in flat_record(row)}
        is_time_alone = "ts" in names and names <= OTHERS
        seems_misspelt = names and FEATURES.isdisjoint(names) and not is_time_alone
        if seems_misspelt or (whole and FEATURES.isdisjoint(whole)):
            findings.featureless.append(place)
    return findings


@settings(max_examples=200)
@given(st.lists(RECORDS | st.just(7), max_size=5), RECORDS)
def test_the_findings_are_those_of_each_row_with_its_context(rows, context):
    assert CHECK.of(rows, context) == row_by_row(rows, context)


def test_a_model_of_time_alone_misses_nothing():
    check = FieldCheck(spec(numeric=[], categorical=[]))
    assert check.of([{"ts": 1, "x": 2}]) == Findings(missing={}, unknown={"x": 1}, featureless=[])
