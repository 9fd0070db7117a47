"""What works with `pip install outfold` alone. Nothing here imports pyspark, or assumes anything of the platform."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import outfold
from outfold import OutfoldError, Spec
from outfold.local import work

SPEC = Spec(target="y", task="binary", id="id", features=["k", {"columns": ["k", "j"]}], smoothing=2)
IN_TIME = SPEC.replace(scheme={"kind": "as_of", "time": "t", "delay": "1h", "window": "9h", "refresh": "0s"})

WITH_NO_ENGINE = """
import os, sys, tempfile
sys.modules.update(dict.fromkeys(["pyspark", "deltalake"]))  # so that importing one fails
import pandas, outfold
from outfold.sklearn import OutfoldEncoder

def watch(event, arguments):
    if event.startswith(("socket.", "tempfile.", "subprocess.")):
        raise AssertionError(event)

rows = pandas.DataFrame({"k": [*"abc"] * 20, "y": [1, 0, 0, 1] * 15})
spec = outfold.Spec(target="y", task="binary", features="k")
outfold.fit(rows, spec).rates.export(sys.argv[1])
sys.addaudithook(watch)
fitted = outfold.fit(rows, spec)
assert len(outfold.nested(rows, spec, 3)) == 3 * len(fitted.train)
assert fitted.rates.apply(rows[["k"]]).equals(outfold.Lookup(sys.argv[1]).apply(rows[["k"]]))
assert fitted.rates.coverage(pandas.DataFrame({"k": ["a", "new"]})) == {"k": (0.5, 0, 0.5)}
encoded = OutfoldEncoder(task="binary").fit_transform(rows[["k"]], rows["y"])
assert encoded.tolist() == fitted.train[fitted.columns].values.tolist()
assert outfold.update(fitted.rates, rows[:7]).changes.added == 7
assert outfold.audit(fitted.train, spec, fitted.rates).passed
assert outfold.tune(rows, spec).spec.features
assert len(fitted.rates.levels) == len(fitted.rates.evidence("k")) == 3
assert fitted.rates.live().encode({"k": "a"}) == fitted.rates.lookup().encode({"k": "a"})
for attempt in (lambda: fitted.rates.save("rates"), lambda: outfold.load("rates")):
    try:
        attempt()
    except outfold.OutfoldError as error:
        print(error)
"""


def payments(count=200):
    rng = np.random.default_rng(0)
    columns = {"id": np.arange(count), "k": rng.integers(0, 9, count).astype(str), "j": rng.integers(0, 3, count)}
    times = pd.Timestamp("2025-03-01") + pd.to_timedelta(rng.integers(0, 72, count), unit="h")
    return pd.DataFrame(columns | {"t": times, "y": rng.integers(0, 2, count)})


def test_a_fit_needs_no_engine_port_or_temporary_file_and_the_rest_say_what_to_install(tmp_path):
    command = [sys.executable, "-c", WITH_NO_ENGINE, str(tmp_path / "rates.parquet")]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("pip install 'outfold[local]'") == 2


def encoded_sum(count):
    return outfold.fit(payments(count), SPEC).train["k_te"].sum()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this platform cannot fork")
def test_a_process_that_is_forked_after_a_fit_in_threads_can_fit():
    expected = encoded_sum(100_000)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(encoded_sum, [100_000]).get(timeout=120) == expected


def test_a_lazy_frame_and_a_path_give_what_the_frame_gives(tmp_path):
    rows = pa.table(payments()).replace_schema_metadata()
    pq.write_table(rows[:120], tmp_path / "a.parquet")
    pq.write_table(rows[120:], tmp_path / "b.parquet")
    fitted = outfold.fit(rows, SPEC)
    assert outfold.fit(tmp_path, SPEC).train.equals(fitted.train)
    assert outfold.fit(pl.scan_parquet(tmp_path), SPEC).train.collect().equals(pl.from_arrow(fitted.train))
    assert fitted.rates.apply(str(tmp_path / "b.parquet"), allow_leakage=True).num_rows == 80

    pq.write_table(rows.rename_columns([*"abcde"]), tmp_path / "c.parquet")
    with pytest.raises(OutfoldError, match="different columns"):
        outfold.fit(tmp_path, SPEC)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(OutfoldError, match="is a Delta table"):
        outfold.fit(tmp_path, SPEC)


def test_only_folders_name_partitions_and_no_partition_of_a_delta_table_is_read(tmp_path, monkeypatch):
    root = tmp_path / "env=prod"
    for day in (1, 2):
        (root / f"the%20day={day}").mkdir(parents=True)
        pq.write_table(pa.table(payments(20)).drop_columns("id"), root / f"the%20day={day}" / "part=0.parquet")
    spec = Spec(target="y", task="binary", features="the day")
    train = outfold.fit(root, spec).train
    assert train["the day"].to_pylist() == [1] * 20 + [2] * 20
    assert "part" not in train.column_names

    (root / "_delta_log").mkdir()
    monkeypatch.chdir(root)
    for partition in (root / "the%20day=1", "the%20day=1"):
        with pytest.raises(OutfoldError, match="is a Delta table"):
            outfold.fit(partition, spec)


@pytest.mark.parametrize("many_rows", [1_000, 1_000_000], ids=["threads share blocks", "threads share features"])
def test_many_blocks_of_rows_get_what_pandas_works_out(monkeypatch, many_rows):
    monkeypatch.setattr(work, "MANY_ROWS", many_rows)
    rows = payments(120_000)

    train = outfold.fit(rows, SPEC.replace(outputs="sum")).train
    of_other_folds = train.groupby("k")["y"].transform("sum") - train.groupby(["k", "fold"])["y"].transform("sum")
    assert (train["k_sum"] == of_other_folds).all()

    train = outfold.fit(rows, IN_TIME.replace(outputs="sum")).train
    hourly = rows.pivot_table(values="y", index="t", columns="k", aggfunc="sum")
    in_window = hourly.rolling(9, min_periods=1).sum().shift(2, fill_value=0).stack()
    assert (train["k_sum"] == in_window[pd.MultiIndex.from_frame(rows[["t", "k"]])].to_numpy()).all()


@pytest.mark.parametrize("longest", [8, 60], ids=["short lists", "long lists"])
@pytest.mark.parametrize("scheme", [{"column": "part"}, IN_TIME.scheme], ids=["folds", "in time"])
def test_many_blocks_of_lists_get_what_their_exploded_rows_do(monkeypatch, scheme, longest):
    monkeypatch.setattr(work, "MANY_ROWS", 1_000)
    rng = np.random.default_rng(longest)
    rows = payments(240_000 // longest).sample(frac=1, random_state=0, ignore_index=True).drop(columns="k")
    rows["part"] = rng.integers(0, 3, len(rows))
    rows["tags"] = [rng.integers(0, 70, size).astype(str).tolist() for size in rng.integers(0, longest, len(rows))]
    spec = SPEC.replace(features="tags", scheme=scheme, id=None, prior=0.3, smoothing=5, outputs="te")

    exploded = rows.explode("tags").drop_duplicates(["id", "tags"], ignore_index=True)
    assert work.BLOCK * 2 < len(exploded) < rows["tags"].str.len().clip(lower=1).sum()  # so some items were repeats
    expected = outfold.fit(exploded, spec).train.groupby("id")["tags_te"].agg(["mean", "min", "max"])
    train = outfold.fit(rows, spec).train.sort_values("id")
    np.testing.assert_allclose(train[["tags_te_mean", "tags_te_min", "tags_te_max"]], expected, rtol=1e-12)


def test_partition_folders_keep_their_text_and_no_file_of_rows_is_skipped(tmp_path):
    for folder, name in [("k=007/j=1", "a"), ("k=7/j=2", "_feb")]:
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table(payments(20)[["id", "y"]]), tmp_path / folder / f"{name}.parquet")
    (tmp_path / "_SUCCESS").touch()
    levels = outfold.fit(tmp_path, SPEC).rates.levels_as("polars")["level"]
    assert sorted(levels) == ["007", "007|1", "7", "7|2"]


def test_a_lookup_tells_its_age_refuses_past_a_limit_and_reloads_a_new_file(tmp_path):
    path, rows = tmp_path / "rates.parquet", payments()
    outfold.fit(rows, IN_TIME).rates.export(path)
    lookup, row = outfold.Lookup(path, max_age="1d"), {"k": "1", "j": 1}
    assert lookup.age.days > 365
    with pytest.raises(OutfoldError, match="`max_age` is 1d"):
        lookup.encode(row)
    assert not lookup.reload()

    fresh = outfold.fit(rows, SPEC).rates
    fresh.export(path)
    assert lookup.reload()
    path.write_bytes(b"damaged")
    with pytest.raises(OutfoldError, match="damaged"):
        lookup.reload()
    assert lookup.encode(row) == fresh.lookup().encode(row)
    with pytest.raises(OutfoldError, match="outfold export"):
        outfold.Lookup(tmp_path)


def test_a_time_may_be_a_number_and_counts_need_no_target():
    rows = payments()
    seconds = rows.assign(t=(rows["t"] - pd.Timestamp(0)).dt.total_seconds()).drop(columns="y")
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"}
    spec = Spec(features="k", outputs=["count", "since_last"], scheme=scheme)
    from_times = outfold.fit(rows, spec)
    from_numbers = outfold.fit(seconds, spec.replace(scheme=scheme | {"time_unit": "seconds"}))
    assert from_numbers.train[from_times.columns].equals(from_times.train[from_times.columns])
    assert from_numbers.rates.levels_as("arrow").equals(from_times.rates.levels_as("arrow"))


def test_sums_need_no_prior_even_where_windows_shrink():
    windows = IN_TIME.scheme.model_dump() | {"window": ["3h", "9h"]}
    plain, shrinking = (
        IN_TIME.replace(outputs="sum", scheme=windows | {"shrink_to_longer": each}) for each in (False, True)
    )
    assert outfold.fit(payments(), shrinking).train.equals(outfold.fit(payments(), plain).train)
