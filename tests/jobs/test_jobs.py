"""The commands, run in this process on the tests' own session."""

import json
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable

from outfold import Lookup, Spec, fit
from outfold.jobs import cli, reading
from outfold.jobs.job import Job
from outfold.jobs.roles import Roles
from outfold.nesting import Nesting
from outfold.storage.location import Location
from tests.frames import assert_close, table

SPEC = {"target": "y", "task": "binary", "id": "id", "features": ["shop"], "smoothing": 2}
ROWS = pd.DataFrame(
    {"id": range(40), "shop": [f"s{at % 4}" for at in range(40)], "y": [at % 3 // 2 for at in range(40)]}
)


@pytest.fixture
def outfold(spark, tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with `job.yml` and `rows.parquet`. Returns all that it printed."""
    monkeypatch.chdir(tmp_path)
    ROWS.to_parquet("rows.parquet")
    Path("job.yml").write_text(json.dumps(SPEC | {"input": "rows.parquet", "train": "train", "rates": "rates"}))

    def run(line, status=0):
        found = cli.main(line.split())
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run


def delta(path):
    return DeltaTable(path).to_pandas().sort_values("id").to_dict("records")


@pytest.mark.slow
def test_a_version_goes_from_fit_to_serving_and_is_rolled_forward(spark, outfold):
    assert "That version is current" in outfold("fit job.yml --version one")
    assert_close(delta("train"), table(fit(spark.createDataFrame(ROWS), Spec(**SPEC)).train))
    assert DeltaTable("train").metadata().configuration["outfold.rates.version"] == "one"

    ROWS.assign(id=ROWS["id"] + 100, shop=["s0", "[red]new"] * 20).to_parquet("new.parquet")
    assert "50.0% of the rows have an unseen 'shop'" in outfold(
        "apply --rates rates --input new.parquet --output out --max-unseen 0.4", 1
    )
    assert not Path("out").exists()
    assert "this leaks" in outfold("apply job.yml --output out")

    assert "not current" in outfold("update job.yml --input new.parquet --version two")
    assert "in place of one" in outfold("promote job.yml --version two")
    assert "[red]new" in outfold("show job.yml --feature shop --level [red]new")
    outfold("export job.yml --output rates.parquet --version one")
    lookup = Lookup("rates.parquet")
    assert_close(delta("out"), [lookup.encode(row) for row in ROWS.to_dict("records")])


def test_a_wheel_task_fits_between_catalog_tables_with_spaces_in_their_columns(spark, outfold):
    spark.createDataFrame(ROWS.assign(**{"sale (net)": 1})).write.saveAsTable("sales")
    tables = ["--input=table:sales", "--train=table:default.`sales_train`", "--rates=table:sales_rates"]
    assert cli.task(["--conf=job.yml", "--command=fit", "--as_of=", "--promote=true", *tables]) is None
    assert spark.table("sales_train").columns == ["id", "shop", "y", "sale (net)", "shop_te", "shop_n", "fold"]
    folder = spark.sql("DESCRIBE DETAIL sales_train").collect()[0].location
    assert "overlap" in outfold(f"fit job.yml --input table:sales_train --train {folder}", 1)
    assert "current" in outfold("show --rates table:sales_rates")
    with pytest.raises(Exception, match="does not exist"):
        cli.task(["--conf=job.yml", "--command=fit", "--input=table:absent"])


def test_a_delta_input_is_read_from_one_snapshot(spark, tmp_path):
    spark.range(3).write.format("delta").save(str(tmp_path / "input"))
    df = reading.read(spark, Location.of(tmp_path / "input"), Job(), Roles())
    spark.range(5).write.format("delta").mode("append").save(str(tmp_path / "input"))
    assert df.count() == 3


@pytest.mark.slow
def test_nested_resumes_after_a_crash_unless_the_input_has_changed(outfold, monkeypatch):
    whole = Nesting.fold
    with monkeypatch.context() as patched:
        patched.setattr(Nesting, "fold", lambda self, index: whole(self, index) if index == 0 else 1 / 0)
        outfold("nested job.yml --outer 2 --output nested", 1)
    assert "Outer fold 0: already written" in outfold("nested job.yml --outer 2 --output nested")
    assert pd.DataFrame(delta("nested")).groupby("outer_fold").size().to_dict() == {0: 40, 1: 40}
    ROWS.assign(shop="other").to_parquet("rows.parquet")
    assert "already written" not in outfold("nested job.yml --outer 2 --only 1 --output nested")
    assert {(row["shop"], row["outer_fold"]) for row in delta("nested")} == {("other", 1)}


def test_explain_prints_the_strategy_and_writes_nothing(outfold):
    assert "shop: shuffle join, 4 levels" in outfold("fit job.yml --explain --broadcast-mb 0")
    assert sorted(path.name for path in Path().iterdir()) == ["job.yml", "rows.parquet"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit absent.yml", "cannot read absent.yml"),
        ("fit rows.parquet", "not valid YAML"),
        ("fit job.yml --input absent", "does not exist"),
        ("fit job.yml --input empty.parquet", "no rows"),
        ("fit job.yml --input renamed.parquet", "Did you mean 'Shops'"),
        ("fit job.yml --input damaged.parquet", "damaged"),
        ("fit job.yml --train rows.parquet", "overlap"),
        ("fit job.yml --train .", "overlap"),
        ("fit job.yml --train rates/inside", "overlap"),
        ("fit job.yml --train empty.parquet", "not a Delta table"),
        ("fit job.yml --as-of 2025-01-01", "no meaning under `kfold`"),
        ("fit job.yml --as-of yesterday", "not a time"),
        ("fit job.yml --csv seperator=;", "Did you mean 'separator'"),
        ("apply job.yml --output out", "no rate table"),
    ],
)
def test_a_bad_job_says_why_in_a_few_lines_and_writes_nothing(outfold, line, words):
    ROWS[:0].to_parquet("empty.parquet")
    ROWS.rename(columns={"shop": "Shops"}).to_parquet("renamed.parquet")
    Path("damaged.parquet").write_text("id,shop,y\n" * 9)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    message = outfold(line, 1).partition("outfold: ")[2]
    assert words in message
    assert len(message.splitlines()) <= 4
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
