"""Several inputs in one job, and outputs that are named as files."""

import json
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

JOB = {"train": "train", "rates": "rates", "target": "y", "task": "binary", "id": "id", "features": ["shop"]}
ROWS = pd.DataFrame({"id": range(12), "shop": ["a", "b"] * 6, "y": [0, 0, 1] * 4})


def write_job(**keys):
    Path("job.yml").write_text(json.dumps(JOB | {"smoothing": 2} | keys))


def later_rows():
    """A batch that no version holds."""
    ROWS.assign(id=ROWS["id"] + 100).to_parquet("later.parquet")
    return "--input later.parquet"


def sums(version):
    levels = DeltaTable("rates").to_pandas().query("kind == 'level' and version == @version")
    return {row.level: (row.n, row.sum) for row in levels.itertuples()}


def test_all_inputs_are_read_and_a_refit_replaces_the_file(command):
    write_job(input=["a.csv", "b.parquet"], train="train.parquet")
    ROWS[:4].assign(price="NA").to_csv("a.csv", index=False)
    ROWS[4:].assign(price=1.5).to_parquet("b.parquet")
    # As an earlier release left it.
    write_deltalake("train.parquet", ROWS)
    command("fit job.yml --version one")
    assert sums("one") == {"a": (6, 2), "b": (6, 2)}
    command("fit job.yml --input b.parquet --input a.csv --version two")
    train = pd.read_parquet("train.parquet")
    assert sorted(train["id"].astype(int)) == [*range(12)]
    assert train["price"].value_counts().to_dict() == {"1.5": 8, "NA": 4}
    assert "built with 'two', and this is 'one'" in command(f"monitor job.yml {later_rows()}", 1)


@pytest.mark.parametrize(
    "engine", ["embedded", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.wide])], indirect=True
)
def test_every_command_writes_and_reads_an_output_named_as_csv(engine, command):
    write_job(input="rows.parquet", train="train.csv", history="history.csv")
    ROWS.to_parquet("rows.parquet")
    command("fit job.yml --version one")
    assert "12 rows equal a literal recomputation" in command("audit job.yml --all-levels")
    for _ in range(2):
        assert "built with 'one'" in command(f"monitor job.yml {later_rows()}")
    assert pd.read_csv("history.csv")["measure"].value_counts()["prior_share"] == 2

    ROWS[["shop"]].to_parquet("new.parquet")
    command("apply job.yml --input new.parquet --output out.csv")
    assert pd.read_csv("out.csv")["shop_te"].tolist() == pytest.approx([1 / 3] * 12)
    command("export job.yml --feature-table shop --output shop.csv")
    assert sorted(pd.read_csv("shop.csv")["shop_key"]) == ["a", "b"]

    command("nested job.yml --outer 2 --only 0 --output nested.csv")
    assert "Outer fold 0: already written" in command("nested job.yml --outer 2 --output nested.csv")
    assert pd.read_csv("nested.csv")["outer_fold"].value_counts().to_dict() == {0: 12, 1: 12}


def test_a_days_rows_and_its_late_labels_make_one_version(command):
    scheme = {"kind": "as_of", "time": "t", "label_time": "known", "refresh": "1d"}
    write_job(input="first.csv", scheme=scheme, csv={"text": ["shop"]})
    header = "id,shop,t,y,known\n"
    Path("first.csv").write_text(header + "1,a,2025-03-01,0,2025-03-01\n2,a,2025-03-01,,\n")
    Path("east.csv").write_text(header + "3,b,2025-03-02,,\n")
    Path("west.csv").write_text(header + "4,b,2025-03-02,0,2025-03-02\n")
    Path("late.csv").write_text("id,y,known\n2,1,2025-03-02\n3,1,2025-03-02\n")
    command("fit job.yml --as-of 2025-03-02 --version one")
    line = (
        "update job.yml --input late.csv --input east.csv --input west.csv --as-of 2025-03-03 --version two --promote"
    )
    assert "2 added, 2 replaced" in command(line)
    command(line)  # a retry
    assert sums("two") == {"a": (2, 1), "b": (2, 1)}
    assert sorted(DeltaTable("rates").to_pandas().query("kind == 'version'")["version"]) == ["one", "two"]


def test_delta_tables_pass_through_to_a_delta_table(command):
    write_job(input=["east", "west"])
    rows = ROWS.assign(note=ROWS["id"].astype(str))
    for start in range(0, 12, 2):
        write_deltalake("east" if start < 8 else "west", rows[start : start + 2], mode="append", partition_by="shop")
    command("fit job.yml")
    command("apply job.yml --input east/shop=a --output out --allow-leakage")
    for name, ids in (("train", range(12)), ("out", range(0, 8, 2))):
        written = DeltaTable(name).to_pandas().sort_values("id")
        assert written["note"].tolist() == [*map(str, ids)]


def test_inputs_of_one_name_get_ids_of_their_own(command):
    write_job(id="row", row_numbers="row", input=["1/export.csv", "2/export.csv"])
    for folder, rows in (("1", ROWS[:5]), ("2", ROWS[5:])):
        Path(folder).mkdir()
        rows[["shop", "y"]].to_csv(f"{folder}/export.csv", index=False)
        rows[["shop"]].to_csv(f"{folder}/new.csv", index=False)
    command("fit job.yml")
    command("apply job.yml --input 1/new.csv --input 2/new.csv --output out")
    assert [DeltaTable(name).to_pandas()["row"].nunique() for name in ("train", "out")] == [12, 12]


def test_twins_are_named_unless_their_feature_merges_them(command):
    write_job(input="rows.parquet", features=["shop", {"column": "town", "normalize": True}])
    twins = ["Paris", "paris", "Paris ", "caf\u00e9", "cafe\u0301", "Rome"] * 2
    ROWS.assign(shop=twins, town=twins).to_parquet("rows.parquet")
    (warning,) = [line for line in command("fit job.yml --explain").splitlines() if "normalize: true" in line]
    assert "column 'shop'" in warning
    assert r"'Paris', 'Paris ', 'paris'; 'cafe\u0301', 'caf\xe9'." in warning


def test_a_training_table_that_names_no_version_fails_the_version_check(command):
    write_job(input="rows.parquet")
    ROWS.to_parquet("rows.parquet")
    command("fit job.yml")
    DeltaTable("train").alter.set_table_properties({"outfold.rates.version": ""}, raise_if_not_exists=False)
    assert "FAIL  version: the training table names no version" in command(f"monitor job.yml {later_rows()}", 1)
    assert "no training table" in command(f"monitor job.yml {later_rows()} --train trian", 1)
