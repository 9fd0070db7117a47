"""Point-in-time SQL and feature tables use only the versions that went live."""

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from outfold import OutfoldError, RateTable, Spec, fit
from outfold.sessions import EMBEDDED
from tests.frames import day, frame

SCHEME = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d", "window": "1d"}
SPEC = Spec(target="y", task="binary", positive="bad", features="k", scheme=SCHEME, smoothing=0, outputs="te")


def save(folder, today, positive="bad", **options):
    """The version of day d has a rate of d / 10."""
    rows = [("a", day(today - 1), "bad" if at < today else "good") for at in range(10)]
    rates = fit(
        frame(EMBEDDED, "k string, t timestamp, y string", rows), SPEC.replace(positive=positive), as_of=day(today)
    )
    rates.rates.save(folder / "rates", str(today), **options)


def served_by_day(folder):
    rates = RateTable.load(folder / "rates")
    rates.publish(f"duckdb:///{folder}/store.db", "rates")
    with duckdb.connect(folder / "store.db") as database:
        database.register("sales", pa.table({"k": ["a"] * 4, "t": [day(today, 5) for today in (1, 2, 3, 4)]}))
        found = database.sql(";".join(rates.sql("duckdb", "rates", "sales", time="t"))).order("t").project("k_te")
        return [te for (te,) in found.fetchall()]


def test_a_version_enters_by_promotion_or_backfill_and_leaves_by_rollback(tmp_path):
    location = tmp_path / "rates"
    save(tmp_path, 1)
    save(tmp_path, 2, positive="good")
    save(tmp_path, 3)
    save(tmp_path, 4, promote=True)
    for backfill in (False, True):
        with pytest.raises(OutfoldError, match="its `positive` is 'good'"):
            RateTable.promote(location, "2", backfill=backfill)
    assert served_by_day(tmp_path) == [0.1, 0.1, 0.1, 0.4]

    assert RateTable.promote(location, "3", backfill=True) == "4"
    assert served_by_day(tmp_path) == [0.1, 0.1, 0.3, 0.4]

    RateTable.promote(location, "3")
    assert served_by_day(tmp_path) == [0.1, 0.1, 0.3, 0.3]
    RateTable.export_feature_table(location, "k", tmp_path / "features")
    assert sorted(DeltaTable(tmp_path / "features").to_pandas()["k_te"]) == [0.1, 0.3]


def test_rates_that_overwrite_a_version_do_not_inherit_its_place(tmp_path):
    save(tmp_path, 1)
    save(tmp_path, 2, backfill=True)
    assert RateTable.timeline(tmp_path / "rates") == ["1", "2"]
    save(tmp_path, 2, positive="good", overwrite=True)
    assert RateTable.timeline(tmp_path / "rates") == ["1"]
