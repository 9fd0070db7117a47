"""The commands that run unattended, with the slips that a schedule makes."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable

JOB = {"train": "train", "rates": "rates", "target": "y", "task": "binary", "features": ["shop"], "smoothing": 2}
FORMAT_1 = Path(__file__).parents[1] / "format_1"


def stored(kind, version=None):
    rows = DeltaTable("rates").to_pandas()
    return rows[(rows["kind"] == kind) & ((rows["version"] == version) if version else True)]


def counts(version):
    return stored("level", version).set_index("level")["n"].to_dict()


def current():
    return stored("current")["version"].item()


def history(rows):
    return pd.DataFrame({"id": range(rows), "shop": ["a", "b"] * (rows // 2), "y": [0, 0, 0, 1] * (rows // 4)})


def test_daily_files_of_one_name_all_count_and_each_only_once(command):
    Path("job.yml").write_text(json.dumps(JOB | {"input": "export.csv", "row_numbers": "row"}))
    Path("export.csv").write_text("shop,y\n" + "a,1\na,0\n" * 5)
    command("fit job.yml --version monday")
    Path("export.csv").write_text("shop,y\n" + "b,1\nb,0\n" * 5)  # the same row numbers, with the same labels
    printed = command("update job.yml --version tuesday --promote")
    assert "Base version: monday" in printed
    assert "10 added, 0 replaced, 0 expired" in printed
    assert "No rows were added" in command("update job.yml --version again")
    assert counts("tuesday") == counts("again") == {"a": 10, "b": 10}


@pytest.mark.wide
def test_a_grown_history_and_a_failed_write_leave_the_current_version_as_it_was(spark, command):
    Path("job.yml").write_text(json.dumps(JOB | {"input": "rows.parquet", "id": "id"}))
    history(40).to_parquet("rows.parquet")
    command("fit job.yml --version one")
    history(48).to_parquet("rows.parquet")
    assert "would count twice" in command("update job.yml --promote", 1)

    history(48).assign(waited=pd.Timedelta(1, "s")).pipe(spark.createDataFrame).createOrReplaceTempView("unstorable")
    assert "interval" in command("fit job.yml --input table:unstorable --version one --overwrite", 1).lower()
    assert (current(), counts("one"), len(DeltaTable("train").to_pandas())) == ("one", {"a": 20, "b": 20}, 40)


def test_forget_prune_and_show(command):
    shutil.copytree(FORMAT_1, "rates")
    child = command("show --rates rates --version march --feature local --level NY --level a|b")
    parent = stored("level", "march").query("feature == 'local' and depth == 1 and level == 'NY'")["te"].item()
    assert float(re.search(r"NY\|a%7Cb +0 +NY +1 +1 +1 +([\d.]+)", child)[1]) == pytest.approx(parent, rel=1e-3)

    assert "Removed" in command("forget --rates rates --column shop --level c")
    assert "c" not in {*stored("level")["level"], *stored("span")["level"]}
    assert "Removed 1 version(s)\n  march" in command("prune --rates rates --keep 1")
    assert {*stored("version")["version"]} == {"april"}


def test_show_gives_a_feature_for_each_of_its_targets(command):
    history(40).assign(z=[1, 1, 0, 1] * 10).to_csv("rows.csv", index=False)
    Path("job.yml").write_text(json.dumps(JOB | {"input": "rows.csv", "id": "id", "target": "", "targets": ["y", "z"]}))
    command("fit job.yml")
    shown = command("show job.yml --feature shop --level a")
    assert re.findall(r"(shop_\w)\n.*\na +20 +20 +(\d+)", shown) == [("shop_y", "0"), ("shop_z", "10")]
