"""The promise: replay any history, and every value that is served equals the training table's."""

import random
from datetime import datetime, timedelta

import pandas as pd
import pytest

import outfold
from outfold import OutfoldError, Spec
from outfold.core.instants import duration
from tests.frames import ODD_TEXT, assert_close, frame, on_engines

START = datetime(2024, 3, 1)
TARGETS = [
    {"target": "y", "task": "binary"},
    {"target": "cost", "task": "regression"},
    {"target": "colour", "task": "multiclass", "classes": ["red", "green", "blue"]},
    {"target": "clicks", "task": "binary", "trials": "shown"},
]
PROVISIONAL = {"y": 0, "cost": 0.5, "colour": "red", "clicks": 0}
FEATURES = [
    "k",
    {"columns": ["k", "j"]},
    {"column": "k", "parent": "j", "name": "child"},
    {"column": "x", "bins": [0.3, 0.6]},
    {"column": "j", "window": "10h"},
    {"column": "tags", "split": "|"},
    {"columns": ["j", "tags"], "split": {"tags": "|"}, "pool": "sum"},
]
HORIZONS = [
    {},
    {"window": "2d"},
    {"half_life": "1d"},
    {"window": ["6h", "3d"]},
    {"window": ["1d", "3d", "all"], "shrink_to_longer": True},
    {"window": ["2d"], "half_life": ["5h", "2d"]},
]
OUTPUTS = ["te", "n", "sum", "freq", "std", "centred", "woe", "count"]
OUTPUTS += ["pending", "since_first", "since_last", "last", "last_3"]
SCHEMA = (
    "id int, t timestamp_ntz, known timestamp_ntz, k string, j string, tags string, x double, w double, y int, "
    "cost double, colour string, shown int, clicks int"
)


def drawn_spec(rng, more_features=()):
    while True:
        scheme = {"kind": "as_of", "time": "t", "refresh": rng.choice(["0s", "0s", "6h"])} | rng.choice(HORIZONS)
        options = {"delay": rng.choice(["0s", "5h"]), "label_time": "known", "lag": "6h"}
        scheme |= {key: value for key, value in options.items() if rng.random() < 0.6}
        targets = rng.sample(TARGETS, rng.choice([1, 1, 2]))
        outputs = rng.sample(OUTPUTS, 5)
        if {"delay", "label_time"} <= scheme.keys() and "pending" not in outputs and rng.random() < 0.5:
            targets = [target | {"provisional": PROVISIONAL[target["target"]]} for target in targets]
        keys = {
            "id": "id",
            "targets": targets,
            "scheme": scheme,
            "features": [*rng.sample(FEATURES, 3), *more_features],
        }
        keys |= {key: value for key, value in {"weight": "w", "smoothing": 1.5}.items() if rng.random() < 0.4}
        try:
            return Spec(outputs=outputs, **keys)
        except OutfoldError:
            continue


def drawn_rows(rng, count=120):
    """Over twelve days, with tied times, odd text, zero weights, and labels that come late or never."""
    levels, rows = [*rng.sample(ODD_TEXT[:-1], 4), None], []
    for index in range(count):
        time, shown = START + timedelta(hours=rng.randrange(144) * 2), rng.choice([0, 1, 2, 5])
        row = {"id": index, "t": time, "k": rng.choice(levels), "j": rng.choice("ab"), "shown": shown}
        row |= {"x": rng.choice([None, rng.random()]), "w": rng.choice([0.0, 0.25, 1.0, 1.0, 3.1])}
        row["tags"] = "|".join(rng.choices("pqr", k=rng.randrange(4)))
        row["known"] = rng.choice([None, *(time + timedelta(hours=wait) for wait in (0, 1, 7, 30, 90))])
        labels = {"y": rng.randrange(2), "cost": rng.gauss(0, 9), "clicks": rng.randint(0, shown)}
        labels["colour"] = rng.choice(["red", "green", "blue"])
        rows.append(row | (labels if rng.random() < 0.9 else dict.fromkeys(labels)))
    return sorted(rows, key=lambda row: row["t"])


def known_at(row, moment, spec):
    """The row as a table held it at that moment."""
    if not spec.scheme.label_time or row["known"] is None or row["known"] <= moment or row["y"] is None:
        return row
    stand_ins = {target.target: PROVISIONAL[target.target] for target in spec.targets if target.provisional is not None}
    return row | dict.fromkeys(["known", *PROVISIONAL]) | stand_ins


def replay(seed, place, fit, spec=None):
    """A version is made on day 3, and another on day 7 that goes live on day 8. Some events come twice, or late."""
    rng = random.Random(seed)
    spec, rows = spec or drawn_spec(rng), drawn_rows(rng)
    lag = timedelta(microseconds=duration(spec.scheme.lag))

    def version(day):
        cut = START + timedelta(days=day)
        return fit([known_at(row, cut, spec) for row in rows if row["t"] < cut], spec, cut).rates

    messages = []
    for row in rows:
        messages.append((row["t"], known_at(row, row["t"], spec)))
        if messages[-1][1] is not row:
            only_label = {name: row[name] for name in ("id", "known", *PROVISIONAL)}
            messages.append((row["known"], rng.choice([row, only_label])))
    waiting = sorted((each for each in messages if each[0] >= START + timedelta(days=3)), key=lambda each: each[0])

    live, is_rebased = version(3).live(**place, history="6h"), False
    sent, served = [message for time, message in messages if time < START + timedelta(days=3)], {}
    for row in rows:
        due = [message for time, message in waiting if time < row["t"]]
        del waiting[: len(due)]
        sent += due
        due += rng.sample(sent, 2)
        rng.shuffle(due)
        for batch in [due] if rng.random() < 0.5 else due:
            live.observe(batch)
        if row["t"] > START + timedelta(days=8) and not is_rebased:
            is_rebased = not live.rebase(version(7))
        if row["t"] - lag >= START + timedelta(days=3):
            served[row["id"]] = live.encode(row)

    train = outfold.fit(pd.DataFrame(rows), spec).train.to_dict("records")
    expected = {row["id"]: {name: None if pd.isna(row[name]) else row[name] for name in live.columns} for row in train}
    assert len(served) > 60
    assert_close(list(served.values()), [expected[row_id] for row_id in served])


@pytest.mark.parametrize("seed", range(8))
def test_a_replay_serves_what_was_trained_on(seed, place):
    replay(seed, place, lambda rows, spec, cut: outfold.fit(pd.DataFrame(rows), spec, as_of=cut))


LATE = {"kind": "as_of", "time": "t", "delay": "5h", "label_time": "known", "window": "3d", "refresh": "0s"}
PROMPT = {"kind": "as_of", "time": "t", "delay": "5h", "refresh": "6h"}
ON_AN_ENGINE = {
    "provisional": {"targets": [TARGETS[1] | {"provisional": 0.5}], "features": [FEATURES[2]], "weight": "w"},
    "also activity": {"targets": [TARGETS[0]], "features": ["k"], "weight": "w", "outputs": ["n", "pending", "last_3"]},
    "also lists": {"targets": [TARGETS[2]], "features": FEATURES[-2:-1], "scheme": PROMPT | {"half_life": "1d"}},
    "also ids": {"targets": [TARGETS[3]], "outputs": ["te", "since_last"], "scheme": PROMPT | {"window": "1d"}},
}


@on_engines(ON_AN_ENGINE, on_spark=["also activity"])
def test_a_replay_from_an_engines_state_serves_what_was_trained_on(engine, name):
    def fit(rows, spec, cut):
        return outfold.fit(frame(engine, SCHEMA, rows), spec, as_of=cut)

    replay(0, {}, fit, Spec(**{"id": "id", "features": [FEATURES[3]], "scheme": LATE} | ON_AN_ENGINE[name]))
