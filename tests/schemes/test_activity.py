"""What a level has been doing, and lists of levels, against the plain Python definitions."""

import random

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from outfold import OutfoldError, RateTable, Spec, audit, fit, monitor, nested, update
from outfold.sessions import EMBEDDED
from outfold.spark.stats import buckets, running_sums
from outfold.spec import lists
from tests.activity_oracle import ActivityOracle
from tests.frames import (
    COLUMNS,
    MORE_LABELS,
    as_arrow,
    assert_close,
    column,
    day,
    frame,
    on_engines,
    plan,
    rows_with_more_labels,
    table,
    wide,
)

ACTIVITY = ["count", "pending", "since_first", "since_last", "last", "last_3"]
AT_ONCE = {"kind": "as_of", "time": "t", "delay": "1d", "refresh": "0s"}
LATE = AT_ONCE | {"label_time": "known", "refresh": "6h", "lag": "1h", "window": "4d"}
BINARY = {"target": "y", "task": "binary", "id": "id"}
TAGS = {"column": "tags", "pool": ["mean", "min", "max", "sum"]}
CROSS = {"columns": ["j", "text"], "split": {"text": "|"}, "parent": "state", "name": "cross"}

SPECS = {
    "windows": BINARY | {"features": ["k"], "scheme": AT_ONCE | {"window": ["3d", "all"]}, "outputs": ACTIVITY[:2]},
    "in order": BINARY | {"features": ["k"], "scheme": AT_ONCE, "outputs": ["pending", "since_first", "last_3"]},
    "in order, between refreshes": {
        "targets": [{"target": "y", "task": "binary"}, {"target": "cost", "task": "regression", "delay": "7h"}],
        "features": ["j"],
        "weight": "w",
        "scheme": AT_ONCE | {"refresh": "2d", "lag": "1h", "window": "3d"},
        "outputs": ACTIVITY,
    },
    "late labels": BINARY | {"features": [TAGS], "scheme": LATE, "weight": "w", "outputs": ["te", *ACTIVITY]},
    "provisional": BINARY | {"features": ["j"], "scheme": LATE | {"provisional": 0}, "outputs": ["last", "last_3"]},
    "targets, decay and own outputs": {
        "targets": [{"target": "colour", "task": "multiclass"}, {"target": "cost", "task": "regression"}],
        "features": [{"column": "k", "outputs": ["pending", "count", "last_2"]}, {"column": "j", "parent": "state"}],
        "scheme": AT_ONCE | {"half_life": "2d"},
        "outputs": ["std", "since_last"],
    },
    "no target": {"features": ["k", CROSS], "scheme": AT_ONCE, "outputs": ["count", "since_first", "since_last"]},
    "lists in folds": BINARY | {"features": ["k", TAGS, CROSS]},
    "lists in time": BINARY | {"features": [CROSS], "scheme": AT_ONCE | {"refresh": "1d"}, "entity": "who"},
    "lists in an order": BINARY | {"features": [TAGS], "scheme": {"kind": "ordered", "order": "t"}},
    "lists permuted": BINARY | {"features": [CROSS], "scheme": {"kind": "ordered", "permutations": 2}, "smoothing": 2},
    "lists less one": BINARY
    | {
        "features": [{"column": "text", "split": "words", "pool": "sum"}],
        "scheme": {"kind": "leave_one_out", "allow_leakage": True},
        "smoothing": 1,
    },
}
ON_SPARK = ["in order, between refreshes", "late labels", "lists in folds", "lists in time", "lists less one"]


def some_rows(seed, count=40):
    rng, rows = random.Random(seed), []
    for row in rows_with_more_labels(seed, count):
        tags = rng.choices(["a", "b", "a|b", "é ", "", None], k=rng.randrange(4))
        text = "|".join(rng.choices(["red", " red ", "it's", "", "né.w"], k=rng.randrange(4)))
        rows.append(row | {"tags": None if rng.random() < 0.1 else tags, "text": rng.choice([text] * 9 + [None])})
    return rows


def frame_of(engine, rows):
    return frame(engine, f"{COLUMNS}, {MORE_LABELS}, tags array<string>, text string", rows)


def in_duckdb(rates, batch, tmp_path):
    rates.publish(f"duckdb:///{tmp_path}/store.db", "rates")
    with duckdb.connect(tmp_path / "store.db") as database:
        database.from_arrow(as_arrow(batch)).create("batch")
        return pa.table(database.sql(";".join(rates.sql("duckdb", "rates", "batch"))).order("id")).to_pylist()


@on_engines(SPECS, ON_SPARK)
def test_training_rows_follow_the_definitions(engine, name):
    rows = some_rows(1)
    fitted, expected = fit(frame_of(engine, rows), Spec(**SPECS[name])), ActivityOracle(rows, SPECS[name]).train()
    assert {*fitted.columns} == {*expected[0]}
    assert_close(table(fitted.train), expected, 1e-7)


@pytest.mark.filterwarnings("ignore:no row lies between")
@on_engines(["late labels", "in order", "lists in folds"], on_spark=[])
def test_an_update_serves_what_a_fit_of_all_the_rows_would(engine, tmp_path, name):
    spec, rows = Spec(**SPECS[name]), some_rows(2)
    cuts = (day(6), day(12)) if spec.scheme.has_cut else (None, None)
    first = [row for row in rows if row["t"] < day(7)]
    fit(frame_of(engine, first), spec, as_of=cuts[0]).rates.save(tmp_path / "rates")
    later = frame_of(engine, [row for row in rows if row not in first])
    updated = update(RateTable.load(engine, tmp_path / "rates"), later, as_of=cuts[1], allow_gaps=True)
    updated.save(tmp_path / "rates", promote=True)

    rates, new = RateTable.load(engine, tmp_path / "rates"), some_rows(2)[:12] + some_rows(3, 20)[12:]
    batch = frame_of(engine, new).select(["id", "k", "j", "state", "tags", "text"])
    expected = ActivityOracle(rows, SPECS[name]).serve(new, cuts[1])
    assert_close(table(rates.apply(batch)), expected, 1e-7)
    assert_close(in_duckdb(rates, batch, tmp_path), expected, 1e-7)


def test_a_feed_of_late_labels_ends_their_wait_and_reaches_past_the_window():
    settings = BINARY | {"features": [TAGS], "outputs": ["pending", "last_20"]}
    settings["scheme"] = AT_ONCE | {"label_time": "known", "window": "4d"}
    rows = [row | {"known": day(12)} if row["id"] % 2 else row for row in some_rows(4)]
    unlabelled = [row | {"y": None, "known": None} if row["id"] % 2 else row for row in rows]
    rates = fit(frame_of(EMBEDDED, unlabelled), Spec(**settings), as_of=day(12)).rates
    feed = frame_of(EMBEDDED, rows[1::2]).select(["id", "y", "known"])
    served = update(rates, feed, as_of=day(12, 1)).apply(frame_of(EMBEDDED, rows).select(["id", "tags"]))
    assert_close(table(served), ActivityOracle(rows, settings).serve(rows, day(12, 1)))


@pytest.mark.parametrize(
    ("are_busy", "shuffles", "label_time"),
    [wide(True, 16, "known"), (True, 1, "known"), (True, 16, None), wide(False, 1, None)],
)
def test_busy_levels_and_the_long_form_change_nothing(spark, monkeypatch, are_busy, shuffles, label_time):
    if are_busy:
        monkeypatch.setattr(buckets, "ROWS_PER_BUCKET", 2)
        monkeypatch.setattr(buckets, "HOT_PARTITIONS", 0)
    monkeypatch.setattr(running_sums, "MOST_SHUFFLES", shuffles)
    features = [{"column": "k", "outputs": ["last_2", "pending", "since_first", "since_last"]}, "j"]
    scheme = AT_ONCE | {"label_time": label_time, "refresh": "5h", "window": "4d"}
    settings, rows = BINARY | {"features": features, "scheme": scheme}, some_rows(5)
    assert_close(table(fit(frame_of(spark, rows), Spec(**settings)).train), ActivityOracle(rows, settings).train())


def test_no_row_sees_a_label_or_a_row_that_was_not_known_at_its_cut():
    """The control is the same rows with a cut that is four days late, which must change in every output."""
    spec = Spec(**BINARY, features="j", scheme=AT_ONCE, outputs=ACTIVITY)
    rows, now = some_rows(6), day(6)
    changed = []
    for row in rows:
        if row["t"] >= day(5):  # its label is not known by now
            row = row | {"y": None if row["id"] % 3 == 0 else 1 - (row["y"] or 0)}
        if row["t"] < now or row["id"] % 2:
            changed.append(row | {"j": "late"} if row["t"] >= now and row["id"] % 4 == 1 else row)
    asking = [(now, "b"), (now, "|b"), (day(10), "b"), (day(10), "late")]
    asked = [rows[0] | {"id": 100 + at, "t": time, "j": level, "y": None} for at, (time, level) in enumerate(asking)]

    before, after = (fit(frame_of(EMBEDDED, each + asked), spec) for each in (rows, changed))
    seen_before, seen_after = (table(each.train)[-len(asked) :] for each in (before, after))
    for name in before.columns:
        assert [row[name] for row in seen_before[:2]] == [row[name] for row in seen_after[:2]], name
        assert [row[name] for row in seen_before[2:]] != [row[name] for row in seen_after[2:]], name


def test_no_item_carries_its_rows_label_to_the_row(engine):
    """Each row has two items of its own. The control is the serving rates, which spell the labels out."""
    values = [(at, at % 2, [at, at + 100], int(at % 4 < 2)) for at in range(40)]
    rows = frame(engine, "id long, y int, tags array<long>, f int", values)
    fitted = fit(rows, Spec(**BINARY, features="tags", scheme={"column": "f"}, smoothing=0, outputs="te"))
    assert {*column(fitted.train, "tags_te_max")} == {0.5}
    assert column(fitted.rates.apply(rows.drop("y")), "tags_te_max") == column(rows, "y")


def test_the_audit_recomputes_them_and_the_monitor_watches_them():
    outputs = ["te", "pending", "since_first", "last_2"]
    spec = Spec(**BINARY, features=[TAGS], scheme=AT_ONCE, outputs=outputs)
    rows = frame_of(EMBEDDED, some_rows(7)).select(["id", "y", "t", "tags"]).to_pandas()
    fitted = fit(rows, spec)
    train = fitted.train.assign(tags_last_2_min=fitted.train["tags_last_2_min"] + 0.01)
    failed = [check.name for check in audit(train, spec, fitted.rates).checks if not check.passed]
    assert failed == ["encodings of tags_last2"]

    batch = frame(EMBEDDED, "tags array<string>", [(["a", "new", "newer", "b"],)])
    assert ["tags", "prior_share", 0.5] in [line[:3] for line in monitor(batch, fitted.rates).tables[0].rows]


def test_a_spec_with_no_target_is_nested_audited_and_monitored(engine):
    rows = frame(engine, "k string, t long", [("a", 10_000), ("a", 12_500), ("b", 13_000), ("a", 14_000)])
    scheme = {"kind": "as_of", "time": "t", "time_unit": "milliseconds", "refresh": "0s"}
    spec = Spec(features="k", scheme=scheme, outputs="since_last")
    fitted = fit(rows, spec)
    assert column(fitted.train, "k_since_last", by="t") == [None, 2.5, None, 1.5]
    assert column(nested(rows, spec, outer=["1970-01-01T00:00:13"]), "role", by="t") == ["train"] * 2 + ["valid"] * 2
    assert audit(fitted.train, spec, fitted.rates).passed
    measured = monitor(rows.select(["k"]), fitted.rates).tables[0].rows
    assert ["k_rows_last1", "prior_share", 0.0] in [line[:3] for line in measured]
    assert update(fitted.rates, rows).changes.added == 0


def test_an_item_is_forgotten_and_has_a_row_in_a_feature_table(tmp_path):
    rows = frame(EMBEDDED, "id int, y int, t timestamp, tags string", [(0, 1, day(0), "A, b"), (1, 0, day(1), "a,a")])
    feature = {"column": "tags", "split": ",", "normalize": True}
    spec = Spec(**BINARY, features=[feature], scheme=AT_ONCE, outputs=["last", "count"])
    fit(rows, spec, as_of=day(3)).rates.save(tmp_path / "rates")
    RateTable.forget(EMBEDDED, tmp_path / "rates", {"tags": "B"})
    rates = update(RateTable.load(EMBEDDED, tmp_path / "rates"), rows[:0])
    assert column(rates.apply(rows.select(["id", "tags"])), "tags_count_min") == [0, 2]
    RateTable.export_feature_table(EMBEDDED, tmp_path / "rates", "tags", tmp_path / "features")
    found = DeltaTable(tmp_path / "features").to_pyarrow_table().to_pylist()
    assert [(row["tags_key"], row["tags_last"], row["tags_count"]) for row in found] == [("a", 0, 2)]


def test_a_row_with_too_many_items_is_refused(engine):
    values = [(at, at % 2, [*range(at + lists.MOST_ITEMS - 2)]) for at in range(4)]
    rows = frame(engine, "id long, y int, tags array<long>", values)
    with pytest.raises(OutfoldError, match=r"1 row at fault.*more than 1,000 distinct items"):
        fit(rows, Spec(**BINARY, features="tags"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"outputs": "last_5", "scheme": "kfold"}, "'last_5' looks back from a row's time"),
        ({"outputs": "pending", "scheme": LATE | {"provisional": 0}}, "labels that are going to change"),
        ({"outputs": "last_21"}, "from 1 to 20"),
        ({"outputs": "since_last", "min_count": 2}, "tells of single rows"),
        ({"outputs": "pending", "target": None}, "`target` is required"),
        ({"features": [{"columns": ["a", "b"], "split": {"a": "|", "b": "|"}}]}, "crosses the lists"),
        ({"features": [{"column": "a", "parent": "b", "split": {"b": "|"}}]}, "one `parent`"),
    ],
)
def test_what_has_no_meaning_is_refused_with_the_reason(keys, message):
    with pytest.raises(OutfoldError, match=message):
        Spec(**BINARY | {"features": "k", "scheme": AT_ONCE} | keys)


def test_no_wide_row_is_exploded(spark):
    columns = ["id", "int(id % 2) AS y", "timestamp_seconds(id) AS t", "array(id % 3, 7) AS tags", "id * 2 AS wide"]
    fitted = fit(spark.range(9).selectExpr(*columns), Spec(**BINARY, features="tags", scheme=AT_ONCE))
    explosions = [line for line in plan(fitted.train).splitlines() if "Generate posexplode" in line]
    assert explosions
    assert not any("wide#" in line for line in explosions)


def test_the_outputs_that_look_back_shuffle_the_rows_once_and_leave_the_input_as_it_is(spark):
    columns = ["id", "int(id % 2) AS y", "timestamp_seconds(id) AS t", "string(id % 3) AS k", "map(id, id) AS `a.b`"]
    rows = spark.range(9).selectExpr(*columns).withMetadata("y", {"comment": "kept"})
    scheme = AT_ONCE | {"refresh": "7h", "window": "3d"}
    train = fit(rows, Spec(**BINARY, features="k", scheme=scheme, outputs=ACTIVITY)).train
    assert plan(train).count("Exchange hashpartitioning") == 2  # the other is of the labels that `last` pushes out
    assert train.dtypes[: len(columns)] == rows.dtypes
    assert train.schema["y"].metadata == {"comment": "kept"}
