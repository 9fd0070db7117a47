"""`suggest` and `outfold init`."""

import subprocess
import sys
from pathlib import Path

import deltalake
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import outfold
from outfold import OutfoldError, Spec
from outfold.jobs import cli
from outfold.local import raw_tables
from outfold.storage.yaml_files import read_yaml
from outfold.suggesting import suggest


def orders(count=4_000):
    """Lines of orders, which are returned whole."""
    rng = np.random.default_rng(0)
    order = rng.integers(0, count // 4, count)
    shop, amount = rng.permutation(40)[order % 40], rng.integers(0, 300, count // 4)[order]
    chance = 0.05 + 0.5 * rng.random(40)[shop] ** 2 + amount / 1_000
    returned = rng.random(count // 4)[order] < chance
    city = rng.integers(0, 60, count)
    return pd.DataFrame(
        {
            "line_id": np.arange(count),
            "order": [f"o{each}" for each in order],
            "placed": pd.Timestamp("2026-01-01") + pd.to_timedelta(order, "h"),
            "shop": shop,
            "city": [f"city{each}" for each in city],
            "city_again": [f"CITY{each}" for each in city],
            "state": [f"state{each // 10}" for each in city],
            "weight": rng.integers(0, 300, count),
            "price": rng.random(count),
            "currency": "EUR",
            "note": [f"n{each}" for each in range(count)],
            "refund": np.where(returned, -1, 1) * (1 + rng.random(count)),
            "slip": [f"s{at}" if each else None for at, each in enumerate(returned)],
            "returned": returned.astype(int),
        }
    )


def paths(spec):
    return [feature.path for feature in spec.features]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
def test_it_finds_the_id_codes_parents_and_groups_and_leaves_out_the_rest(kind):
    spec = suggest(kind(orders()), "returned")
    assert (spec.task, spec.id, spec.scheme.group) == ("binary", ("line_id",), "order")
    assert paths(spec) == [("shop",), ("state", "city"), ("state",)]


def test_a_spark_frame_gets_the_same_spec(spark):
    assert suggest(spark.createDataFrame(orders()), "returned") == suggest(orders(), "returned")


def test_on_spark_a_rare_label_and_a_repeated_id_are_seen_although_the_sample_lacks_them(spark, monkeypatch):
    monkeypatch.setattr(raw_tables, "_MOST_ROWS", 200)
    rows = orders()[["line_id", "state", "returned"]]
    rows.loc[3_999, ["line_id", "returned"]] = [0, 2]
    spec = suggest(spark.createDataFrame(rows), "returned")
    assert (spec.task, spec.id) == ("multiclass", ())


def test_it_takes_a_path_and_a_label_that_is_a_number_as_fit_does(tmp_path):
    orders().to_parquet(tmp_path / "orders.parquet")
    assert suggest(tmp_path / "orders.parquet", "returned") == suggest(orders(), "returned")
    assert suggest(orders()[["state", "returned"]].set_axis([0, 1], axis=1), 1).target == "1"


def test_a_column_is_left_out_for_its_tie_to_the_label_and_not_for_its_kind():
    rows = orders()[["state", "returned"]].assign(outcome=lambda rows: rows["returned"].map({0: "kept", 1: "back"}))
    assert paths(suggest(rows, "returned")) == [("state",)]
    rows["outcome"] = np.random.default_rng(0).permutation(rows["outcome"])
    assert paths(suggest(rows, "returned")) == [("state",), ("outcome",)]


@pytest.mark.parametrize(
    ("labels", "task", "positive"),
    [
        ([True, False], "binary", None),
        ([0.0, 1.0, None], "binary", None),
        ([-1, 1], "binary", "1"),
        (["Yes", "Yes", "No"], "binary", "Yes"),
        (["paid", "paid", "fraud"], "binary", "fraud"),
        (["a", "b", "c"], "multiclass", None),
        ([1, 2, 3], "multiclass", None),
        (range(11), "regression", None),
        ([0.5, 1.5], "regression", None),
    ],
)
def test_the_task_follows_from_the_labels(labels, task, positive):
    rows = pd.DataFrame({"y": [*labels] * 7, "shop": np.repeat([*"abcdefg"], len(labels)), "fold": 1})
    spec = suggest(rows, "y")
    assert (spec.task, spec.positive) == (task, positive)
    assert outfold.fit(rows, spec).train.filter(like="new_shop_te").notna().all(axis=None)


def test_what_only_one_row_shows_is_seen_although_the_sample_lacks_it(monkeypatch):
    monkeypatch.setattr(raw_tables, "_MOST_ROWS", 200)
    rows = orders()[["line_id", "state", "returned"]].assign(zip=lambda rows: rows["line_id"] % 150 * 1.0)
    sound = suggest(rows, "returned")
    assert (sound.task, sound.id, paths(sound)) == ("binary", ("line_id",), [("state",), ("zip",)])
    rows.loc[3_999, ["line_id", "zip", "returned"]] = [0, 0.5, 2]
    odd = suggest(rows, "returned")
    assert (odd.task, odd.id, paths(odd)) == ("multiclass", (), [("state",)])


def test_lists_free_text_and_times_in_seconds_are_found():
    rng, rows = np.random.default_rng(1), orders()[["returned"]]
    tags = [[f"tag{each}" for each in rng.choice(12, 3, replace=False)] for _ in rows.index]
    rows = rows.assign(
        tags=tags,
        genres=["|".join(each[:2]) for each in tags],
        review=[" ".join(f"word{each}" for each in rng.integers(0, 200, 6)) for _ in rows.index],
        maker=[f"Maker {each % 30}, Inc." for each in rows.index],
        flags=[[*each, "back"] if returned else each for each, returned in zip(tags, rows["returned"], strict=True)],
        paid_at=1_700_000_000 + rows.index * 600,
    )
    spec = suggest(rows, "returned", delay="1d", refresh="1d")
    splits = {feature.name: dict(feature.split).get(feature.name) for feature in spec.features}
    assert splits == {"tags": None, "genres": "|", "review": "words", "maker": None}
    assert (spec.scheme.time, spec.scheme.time_unit) == ("paid_at", "seconds")


def ratings(drifts, count=6_000):
    """Each seller has a rate, which is drawn anew every ten days if it `drifts`. Five lines make a basket."""
    rng = np.random.default_rng(0)
    basket = np.arange(count) // 5
    day, seller = basket * 100 // basket.max(), rng.integers(0, 300, count)
    seller = seller // 10 + 30 * (day // 10) if drifts else seller
    is_bad = rng.random(count) < rng.beta(0.5, 0.5, 400)[seller]
    at = pd.Timestamp("2026-01-01") + pd.to_timedelta(basket * 7_200 + np.arange(count) % 5, "s")
    return pd.DataFrame({"at": at, "seller_id": seller, "basket_id": basket, "bad": is_bad})


def test_folds_that_promise_more_than_later_rows_get_are_not_written():
    assert suggest(ratings(drifts=False), "bad").scheme.kind == "kfold"
    with pytest.raises(OutfoldError, match=r"folds promise an AUC of 0\.[89].*`delay`.*`refresh`.*later_rows=False"):
        suggest(ratings(drifts=True), "bad")
    assert suggest(ratings(drifts=True), "bad", later_rows=False).scheme.kind == "kfold"
    assert suggest(ratings(drifts=True), "bad", delay="0s", refresh="1d").scheme.kind == "as_of"


def test_init_asks_for_the_delay_unless_the_model_will_score_no_later_rows(command):
    ratings(drifts=True).to_parquet("ratings.parquet")
    assert "--no-later-rows" in command("init ratings.parquet --target bad", status=1)
    assert not Path("job.yml").exists()
    assert "FILL_IN" not in command("init ratings.parquet --target bad --no-later-rows")
    assert read_yaml("job.yml")["later_rows"] is False
    command("fit job.yml")


def test_under_as_of_a_basket_that_no_later_row_sees_is_left_out():
    rows = ratings(drifts=False)
    assert paths(suggest(rows, "bad")) == [("seller_id",), ("basket_id",)]
    assert paths(suggest(rows, "bad", delay="0s", refresh="1h")) == [("seller_id",)]
    assert paths(suggest(rows, "bad", delay="0s", refresh="0s")) == [("seller_id",), ("basket_id",)]
    with pytest.raises(OutfoldError, match="Write a duration"):
        suggest(rows, "bad", delay="a week", refresh="1d")


def test_as_of_needs_the_delay_and_the_refresh_and_finds_the_time():
    assert suggest(orders(), "returned", delay="7d", refresh="1d").scheme.time == "placed"
    with pytest.raises(OutfoldError, match=r"also needs `delay`.* and `refresh`"):
        suggest(orders(), "returned", time="placed")
    with pytest.raises(OutfoldError, match="does not hold a time"):
        suggest(orders(), "returned", time="returned", delay="7d", refresh="1d")


@pytest.mark.parametrize(
    ("columns", "target", "said"),
    [
        (["shop", "returned"], "retrned", "Did you mean 'returned'"),
        (["shop", "currency"], "currency", "nothing to learn"),
        (["shop", "note"], "note", "too many labels"),
        (["price", "returned"], "returned", "worth encoding.\n  price: It is a quantity"),
    ],
)
def test_a_table_with_nothing_to_encode_is_refused_with_the_reason(columns, target, said):
    with pytest.raises(OutfoldError, match=said):
        suggest(orders()[columns], target)


@pytest.mark.slow
def test_fit_runs_the_job_of_an_untidy_csv_as_it_is(command, monkeypatch):
    monkeypatch.setattr(raw_tables, "_MOST_ROWS", 300)
    lines = ["Export of sales", "région;zip code;true;price;paid at;Late"]
    for at in range(900):
        late = "Yes" if at % 7 == 0 else "no"
        lines.append(f"{['Île', 'Nord', 'Sud'][at % 3]};{at % 20}.0;0{at % 4};{at},50;{at % 28 + 1}/1/2026 9:30;{late}")
    lines.append("NA;;01;NA;29/1/2026;NA")
    Path("sales.csv").write_bytes("\r\n".join(lines).encode("windows-1252"))

    command("init sales.csv --target late")
    assert '# scheme: {kind: as_of, time: "paid at", delay: FILL_IN' in Path("job.yml").read_text()
    command("fit job.yml")
    train = pd.read_parquet(read_yaml("job.yml")["train"])
    assert [*train.filter(like="_te")] == ["région_te", "zip code_te", "true_te"]
    assert ({*train["true"]}, train["zip code"].dropna().max()) == ({"00", "01", "02", "03"}, "9")
    assert (train["price"].max(), train["Late"].sum(), train["région"].isna().sum()) == (899.5, 129, 1)

    assert "job.yml exists" in command("init sales.csv --target late", status=1)
    command("init sales.csv --target late --delay 1d --refresh 1d --overwrite")
    command("fit job.yml --version timed")


def test_a_folder_and_a_table_are_read_in_process(command):
    Path("parts").mkdir()
    orders().to_parquet("parts/all.parquet")
    deltalake.write_deltalake("table", pa.table(orders()))
    for source in ("parts", "table"):
        command(f"init {source} --target returned --output {source}.yml")
        assert Spec.from_yaml(f"{source}.yml") == suggest(orders(), "returned")


def test_init_and_the_version_need_no_pyspark(tmp_path):
    orders().to_csv(tmp_path / "orders.csv")
    orders().to_parquet(tmp_path / "orders.parquet")
    program = """
import sys
sys.modules["pyspark"] = None
from outfold.jobs.cli import main
assert main("init orders.csv --target returned --output csv.yml".split()) == 0
assert main("init orders.parquet --target returned --output parquet.yml".split()) == 0
main(["--version"])
"""
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.endswith(f"outfold {outfold.__version__}\n"), ran.stderr
    for name in ("csv.yml", "parquet.yml"):
        assert Spec.from_yaml(tmp_path / name) == suggest(orders(), "returned")


def test_all_the_mistakes_of_a_job_file_are_reported_at_once(tmp_path, capsys):
    (tmp_path / "job.yml").write_text("{input: a.csv, target: y, features: [a], smothing: 1, min_count: 0, format: x}")
    assert cli.main(["fit", str(tmp_path / "job.yml")]) == 1
    heading, *mistakes = capsys.readouterr().err.splitlines()
    assert heading.endswith("has 7 mistakes:")
    names = ["'smothing'", "`format`", "`train`", "`rates`", "`min_count`", "`task`", "`id`"]
    assert all(name in mistake for name, mistake in zip(names, mistakes, strict=True))
