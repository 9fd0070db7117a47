"""Whatever happens to a table, `sync` writes what a fit of it gives. deltalake makes the changes, on either engine."""

import random
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import outfold
from outfold import OutfoldError, RateTable, Spec, fit, sync, update
from outfold.sessions import EMBEDDED
from outfold.spark.following import night
from outfold.spark.rates.fits import fit_frame
from outfold.storage import tables
from outfold.store.snapshot import Snapshot
from tests.frames import assert_close, day, frame, table
from tests.store.engines import in_process, on_spark, stored, wide_on_spark

SCHEMA = "id long, k string, t timestamp, y int, known timestamp, note string"
LATE = {"kind": "as_of", "time": "t", "delay": "1d", "label_time": "known", "provisional": 0, "refresh": "1d"}
PLAIN = {"target": "y", "task": "binary", "features": "k", "smoothing": 2, "outputs": ["te", "n"]}
SPECS = {
    "late labels in a window": Spec(**PLAIN, id="id", scheme=LATE | {"window": "3d"}),
    "no id and no label time": Spec(
        **PLAIN | {"outputs": ["te", "count"]},
        scheme={"kind": "as_of", "time": "t", "delay": "30h", "refresh": "6h", "lag": "7h", "window": ["1d", "2d"]},
    ),
    "all history": Spec(**PLAIN | {"outputs": ["te", "last_2"]}, id="id", scheme=LATE | {"refresh": "0s"}),
    "counts of all history, of a list and a cross": Spec(
        **PLAIN
        | {"outputs": ["te", "freq", "count", "pending"]}
        | {"features": [{"column": "note", "split": ","}, {"column": "t", "parent": "k", "name": "moment"}]},
        id="id",
        scheme={"kind": "as_of", "time": "t", "delay": "1d", "label_time": "known", "refresh": "0s"}
        | {"absent_until_label_time": True},
    ),
    "a regression": Spec(
        **PLAIN | {"task": "regression", "outputs": ["te", "std"]}, id="id", scheme=LATE | {"window": "3d"}
    ),
    "folds": Spec(**PLAIN, id="id"),
}
FEED = {"delta.enableChangeDataFeed": "true"}


@pytest.fixture(autouse=True)
def _following_few_rows(monkeypatch):
    monkeypatch.setattr("outfold.syncing.FEWEST_FOLLOWED", 0)


@dataclass
class Lake:
    """A table of payments that grows by the day, with the two tables that follow it."""

    folder: Path
    engine: object
    spec: Spec = SPECS["late labels in a window"]
    properties: dict = field(default_factory=FEED.copy)
    partitions: tuple = ()
    seed: int = 0
    today: int = 0

    def __post_init__(self):
        self.rng, self.ids = random.Random(self.seed), iter(range(10**6))
        self.source, self.rates, self.train = (self.folder / name for name in ("source", "rates", "train"))
        self.add_days(20)

    def rows_of(self, number):
        times = [day(number, self.rng.randrange(24)) for _ in range(6)]
        levels = ["a", "b|c", None, "secret"]
        return [
            (next(self.ids), self.rng.choice(levels), time, at % 3 // 2, None, "x,y"[:at])
            for at, time in enumerate(times)
        ]

    def write(self, rows, **options):
        layout = {"configuration": self.properties, "partition_by": [*self.partitions]}
        write_deltalake(self.source, frame(EMBEDDED, SCHEMA, rows), **layout, **options)

    def add_days(self, count=1):
        rows = [row for number in range(self.today, self.today + count) for row in self.rows_of(number)]
        self.write(rows, mode="append")
        self.today += count

    def some_row(self, days_back):
        rows = [row for row in stored(self.source) if row["t"] >= day(self.today - days_back)]
        return self.rng.choice(sorted(rows, key=str))

    def change(self, days_back, **values):
        DeltaTable(self.source).update(new_values=values, predicate=f"id = {self.some_row(days_back)['id']}")

    def charge_back(self):
        """Its label time may also lie past tonight's cut."""
        self.change(20, y=1, known=day(self.today, self.rng.choice([0, 0, 30])))

    def correct_a_level(self):
        self.change(4, k="new")

    def change_another_column(self):
        self.change(20, note="seen")

    def delete(self):
        DeltaTable(self.source).delete(f"id = {self.some_row(4)['id']}")

    def repeat_a_row(self):
        self.write([self.some_row(3)], mode="append")

    def overwrite_a_day(self):
        self.write(
            self.rows_of(self.today - 1), mode="overwrite", predicate=f"t >= '{day(self.today - 1).isoformat()}'"
        )

    def optimize(self):
        DeltaTable(self.source).optimize.compact()

    def restore(self):
        log = DeltaTable(self.source)
        self.delete()
        DeltaTable(self.source).restore(log.version())

    def vacuum(self):
        DeltaTable(self.source).vacuum(0, dry_run=False, enforce_retention_duration=False)

    def replace_the_table(self):
        rows = stored(self.source)[1:]
        shutil.rmtree(self.source)
        self.write(rows)

    def change_the_spec(self):
        self.spec = self.spec.replace(smoothing=self.spec.smoothing + 1)

    def sync(self, **options):
        cut = {"as_of": day(self.today)} if self.spec.scheme.has_cut else {}
        options = {"version": str(self.today), "promote": True} | cut | options
        return sync(self.source, self.spec, self.rates, self.train, spark=self.engine, **options)

    def assert_equals_a_fit(self):
        rows = pa.Table.from_pylist(stored(self.source), frame(EMBEDDED, SCHEMA, []).schema)
        fitted = fit(rows, self.spec, as_of=day(self.today) if self.spec.scheme.has_cut else None)
        written = tables.at(self.train, EMBEDDED).select(None)
        assert written.column_names == fitted.train.column_names
        assert_close(*(in_order(rows, SCHEMA.split()[::2]) for rows in (written, fitted.train)))
        rates = RateTable.load(EMBEDDED, self.rates, str(self.today))
        assert_same_levels(rates, fitted.rates)
        assert self.known_by(rates.header) == self.known_by(fitted.rates.header)
        assert_same_levels(*map(self.updated, (rates, fitted.rates)))  # which reads the stored state

    def known_by(self, header):
        """With no id, each engine names an outline in its own way."""
        return header.batches if self.spec.id else [[*facts.outlines.values()] for facts in header.sources.values()]

    def updated(self, rates):
        """With the next day, and a label for each row of the last three where those may come late."""
        batch = [(10**7, "a", day(self.today, 1), 1, None, "")]
        if getattr(self.spec.scheme, "label_time", None):
            recent = {row["id"]: row for row in sorted(stored(self.source), key=str) if row["t"] >= day(self.today - 3)}
            batch += [row | {"y": 1, "known": day(self.today, 2)} for row in recent.values() if row["id"] % 2]
        cut = {"as_of": day(self.today + 1)} if self.spec.scheme.has_cut else {}
        return update(rates, frame(EMBEDDED, SCHEMA, batch), allow_gaps=True, **cut)


def assert_same_levels(*both):
    assert_close(*(in_order(rates.levels_as("arrow"), ["feature", "level"]) for rates in both))


def in_order(rows, names):
    return sorted(table(rows, by=None), key=lambda row: str([row[name] for name in names]))


FOLLOWED = [Lake.charge_back, Lake.correct_a_level, Lake.change_another_column, Lake.delete, Lake.repeat_a_row]
FOLLOWED += [Lake.overwrite_a_day, Lake.optimize]
DISRUPTIONS = [Lake.restore, Lake.vacuum, Lake.replace_the_table, Lake.change_the_spec]


@wide_on_spark
@pytest.mark.parametrize("name", SPECS)
def test_after_any_history_it_equals_a_fit(engine, tmp_path, name):
    lake = Lake(tmp_path, engine, SPECS[name], seed=len(name))
    for _ in range(6 if engine is EMBEDDED else 4):
        lake.sync(promote=lake.rng.random() < 0.7)
        lake.assert_equals_a_fit()
        if days := lake.rng.choice([0, 1, 1, 2]):  # a rerun, or a missed night
            lake.add_days(days)
        for change in lake.rng.choices(FOLLOWED * 4 + DISRUPTIONS, k=3):
            change(lake)


def first_night_in_process(folder, spark, **settings):
    lake = Lake(folder, EMBEDDED, **settings)
    lake.sync()
    lake.engine = spark
    return lake


@on_spark
@pytest.mark.parametrize(
    "name", [name if "late" in name else pytest.param(name, marks=pytest.mark.wide) for name in [*SPECS][:-1]]
)
def test_spark_follows_every_kind_of_change_from_the_feed(engine, tmp_path, name):
    lake = first_night_in_process(tmp_path, engine, spec=SPECS[name])
    lake.add_days(2)
    for change in FOLLOWED if "late" in name else FOLLOWED[1:]:
        change(lake)
    assert lake.sync().refit is None
    lake.assert_equals_a_fit()


@on_spark
def test_an_ordinary_night_rewrites_only_the_days_that_it_touches_and_stores_only_the_changed_rows(engine, tmp_path):
    lake = Lake(tmp_path, EMBEDDED)
    DeltaTable(lake.source).update(new_values={"y": 1, "known": day(20, 5)}, predicate="id = 1")  # still unknown
    lake.sync()
    lake.engine = engine
    lake.add_days()
    DeltaTable(lake.source).update(new_values={"y": 1, "known": day(20, 9)}, predicate="id = 102")
    synced = lake.sync()
    lake.assert_equals_a_fit()
    assert (synced.refit, synced.rows, synced.changes) == (None, 126, (6, 1, 0))
    (write, *_) = [commit for commit in DeltaTable(lake.train).history() if commit["operation"] == "WRITE"]
    assert re.findall(r"2025-\d\d-\d\d", write["operationParameters"]["predicate"]) == [
        str(day(number).date())
        for number in (-1, 3, 16, 23)  # around days 0, and 17 to 20
    ]
    _, segment = Snapshot.read(tables.at(lake.rates, EMBEDDED)).segments("21")
    held = {row["row_id"] for row in stored(lake.rates) if row["segment"] == segment and row["entry"] == "row"}
    assert held == {*map(str, [102, *range(120, 126)])}


@on_spark
def test_a_change_to_the_training_table_is_noticed_after_a_night_that_wrote_nothing(engine, tmp_path):
    lake = first_night_in_process(tmp_path, engine)
    assert lake.sync().refit is None
    DeltaTable(lake.train).delete("id = 0")
    assert "something else has changed the training table" in lake.sync().refit
    lake.assert_equals_a_fit()


@on_spark
def test_without_a_feed_it_follows_appends(engine, tmp_path):
    lake = first_night_in_process(tmp_path, engine, spec=SPECS["a regression"], properties={}, partitions=["k"])
    for change in (Lake.add_days, Lake.optimize, Lake.add_days):
        change(lake)
    assert lake.sync()[3:] == (None, 132, (12, 0, 0))
    lake.assert_equals_a_fit()


@on_spark
def test_without_a_feed_a_delete_is_fitted_anew_and_the_reason_says_what_to_switch_on(engine, tmp_path):
    lake = first_night_in_process(tmp_path, engine, properties={})
    lake.delete()
    synced = lake.sync()
    assert ("delta.enableChangeDataFeed" in synced.refit, synced.changes) == (True, (0, 0, 1))
    lake.assert_equals_a_fit()


@on_spark
@pytest.mark.wide
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (Lake.restore, "has had a RESTORE"),
        (Lake.replace_the_table, "another table"),
        (lambda lake: DeltaTable(lake.source).delete("id = 0"), "more than half"),
        (lambda lake: DeltaTable(lake.train).delete("id = 0"), "something else has changed the training table"),
    ],
)
def test_spark_says_why_it_fits_all_the_rows(engine, tmp_path, change, reason):
    lake = first_night_in_process(tmp_path, engine)
    change(lake)
    assert reason in lake.sync().refit
    lake.assert_equals_a_fit()


@on_spark
@pytest.mark.wide
def test_a_small_table_is_fitted_anew(engine, tmp_path, monkeypatch):
    monkeypatch.setattr("outfold.syncing.FEWEST_FOLLOWED", 121)
    assert first_night_in_process(tmp_path, engine).sync().refit == "a fit of so few rows is quicker"


@on_spark
@pytest.mark.wide
def test_a_night_of_counts_sums_no_old_rows_and_can_store_the_whole_state(engine, tmp_path, monkeypatch):
    monkeypatch.setattr("outfold.store.saving.MOST_SEGMENTS", 1)
    lake = first_night_in_process(tmp_path, engine, spec=SPECS["late labels in a window"].replace(scheme=LATE))
    lake.add_days()
    summed = []
    monkeypatch.setattr(
        night, "fit_frame", lambda rows, *rest, **more: summed.append(rows.count()) or fit_frame(rows, *rest, **more)
    )
    assert lake.sync().refit is None
    assert summed[0] < 126 / 2
    assert len(Snapshot.read(tables.at(lake.rates, EMBEDDED)).segments("21")) == 1
    lake.assert_equals_a_fit()


@on_spark
@pytest.mark.wide
def test_a_level_that_is_corrected_from_the_word_null_to_a_null_has_changed(engine, tmp_path):
    lake = Lake(tmp_path, EMBEDDED, SPECS["no id and no label time"])
    lake.write([(999, "null", day(19, 20), 1, None, "")], mode="append")
    lake.sync()
    DeltaTable(lake.source).update({"k": "NULL"}, predicate="id = 999")
    lake.engine = engine
    assert lake.sync()[3:] == (None, 121, (1, 0, 1))
    lake.assert_equals_a_fit()


@in_process
def test_a_copy_of_its_version_keeps_the_sample_and_is_not_built_on(engine, tmp_path):
    lake = Lake(tmp_path, engine)
    rates = lake.sync().rates
    rates.save(lake.rates, "copy")
    copy = outfold.load(lake.rates, "copy").header
    assert (copy.followed, copy.sources) == (None, rates.header.sources)


@in_process
def test_it_counts_the_changes_and_a_large_loss_is_not_promoted(engine, tmp_path):
    lake = Lake(tmp_path, engine)
    assert lake.sync()[3:] == ("this is the first sync", 120, None)
    for change in (Lake.correct_a_level, Lake.change_another_column, Lake.add_days):
        change(lake)
    DeltaTable(lake.source).delete("id < 2")
    lake.vacuum()
    assert lake.sync().changes == (6, 1, 2)

    DeltaTable(lake.source).delete("id < 60")
    lake.add_days()
    with pytest.raises(OutfoldError, match="has 72 rows, and that of the current version had 124"):
        lake.sync()
    assert len(stored(lake.train)) == 124
    lake.sync(promote=False)
    with pytest.raises(OutfoldError, match="has 72 rows"):
        RateTable.promote(lake.rates, "22")
    assert RateTable.promote(lake.rates, "22", force=True) == "21"


@wide_on_spark
def test_a_forgotten_value_does_not_come_back(engine, tmp_path):
    spec = SPECS["late labels in a window"].replace(id=["k", "id"], features=["k", "note", {"columns": ["note", "k"]}])
    lake = Lake(tmp_path, EMBEDDED, spec)
    DeltaTable(lake.source).update(new_values={"k": "a"}, predicate="k IS NULL")
    lake.sync()
    assert "secret" in str(stored(lake.rates))
    assert RateTable.forget(EMBEDDED, lake.rates, {"k": "secret"}) > 0
    assert RateTable.forget(EMBEDDED, lake.rates, {"k": "later secret"}) == 0
    lake.write([(999, "later secret", day(19), 0, None, "")], mode="append")
    lake.engine, lake.today = engine, 21
    synced = lake.sync()
    assert "secret" not in str(stored(lake.rates))
    whole = fit(tables.at(lake.source, EMBEDDED).select(None), spec, as_of=day(21)).rates
    asked = {"k": "a", "note": ""}
    assert_close([synced.rates.lookup().encode(asked)], [whole.lookup().encode(asked)])


@in_process
def test_a_failed_write_changes_nothing_that_is_served_and_a_rerun_repairs_it(engine, tmp_path):
    lake = Lake(tmp_path, engine)
    lake.sync()
    lake.add_days()
    shutil.rmtree(lake.train / "_delta_log")
    with pytest.raises(OutfoldError, match="not a Delta table"):
        lake.sync()
    assert outfold.load(lake.rates).version == "20"
    shutil.rmtree(lake.train)
    assert lake.sync().current
    lake.assert_equals_a_fit()


@in_process
def test_it_replaces_only_its_own_versions_and_harms_no_other_table(engine, tmp_path):
    lake = Lake(tmp_path, engine)
    synced = lake.sync()
    update(synced.rates, frame(engine, SCHEMA, lake.rows_of(20)), as_of=day(21)).save(lake.rates, "21")
    lake.add_days()
    with pytest.raises(OutfoldError, match="a version does not change"):
        lake.sync()
    for train, words in {lake.source: "a place of its own", lake.rates: "is a rate table"}.items():
        with pytest.raises(OutfoldError, match=words):
            sync(lake.source, lake.spec, tmp_path / "other", train)
    with pytest.raises(OutfoldError, match="no Delta table"):
        sync(tmp_path / "absent", lake.spec, lake.rates)

    lake.sync(as_of=day(10), version="past", promote=None, backfill=True)
    assert (RateTable.timeline(lake.rates), len(stored(lake.train))) == (["20", "past"], 120)
