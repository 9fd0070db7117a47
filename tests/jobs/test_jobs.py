"""The commands, run in this process on the tests' own session."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from outfold import Lookup, Spec, fit
from outfold.core.job_files import JOB_KEYS
from outfold.jobs import cli, reading
from outfold.jobs.job import Job
from outfold.jobs.roles import Roles
from outfold.storage.location import Location
from tests.frames import assert_close, table
from tests.oracle import Oracle

SPEC = {"target": "y", "task": "binary", "id": "id", "features": ["shop"], "smoothing": 2}
ROWS = pd.DataFrame(
    {"id": range(40), "shop": [f"s{at % 4}" for at in range(40)], "y": [at % 3 // 2 for at in range(40)]}
)


@pytest.fixture
def outfold(command):
    """Runs a command line in a folder with `job.yml` and `rows.parquet`."""
    ROWS.to_parquet("rows.parquet")
    Path("job.yml").write_text(json.dumps(SPEC | {"input": "rows.parquet", "train": "train", "rates": "rates"}))
    return command


def delta(path):
    return DeltaTable(path).to_pandas().sort_values("id").to_dict("records")


@pytest.mark.slow
def test_a_version_goes_from_fit_to_serving_and_is_rolled_forward(engine, outfold):
    assert "That version is current" in outfold("fit job.yml --version one")
    assert_close(delta("train"), table(fit(ROWS, Spec(**SPEC)).train))
    assert DeltaTable("train").metadata().configuration["outfold.rates.version"] == "one"

    ROWS.assign(id=ROWS["id"] + 100, shop=["s0", "[red]new"] * 20).to_parquet("new.parquet")
    assert "50.0% of the rows have an unseen 'shop'" in outfold(
        "apply --rates rates --input new.parquet --output out --max-unseen 0.4", 1
    )
    assert not Path("out").exists()
    assert "allow" in outfold("apply job.yml --output out", 1)
    assert not Path("out").exists()
    outfold("apply job.yml --output out --allow-leakage")

    assert "not current" in outfold("update job.yml --input new.parquet --version two")
    assert "in place of one" in outfold("promote job.yml --version two")
    shown = outfold("show job.yml --feature shop --level [red]new").partition("[red]new")[2].split()[:6]
    positives, prior = ROWS["y"][1::2].sum(), ROWS["y"].mean()
    evidence = [20, 20, positives, prior, 2, (positives + 2 * prior) / 22]
    assert [*map(float, shown)] == pytest.approx(evidence, rel=1e-3)
    outfold("export job.yml --output rates.parquet --version one")
    lookup = Lookup("rates.parquet")
    assert_close(delta("out"), [lookup.encode(row) for row in ROWS.to_dict("records")])


def test_a_wheel_task_fits_between_catalog_tables_with_spaces_in_their_columns(spark, outfold):
    spark.createDataFrame(ROWS.assign(**{"sale (net)": 1})).write.saveAsTable("sales")
    tables = ["--input=table:sales", "--train=table:default.`sales_train`", "--rates=table:sales_rates"]
    assert cli.task(["--conf=job.yml", "--command=fit", "--as_of=", "--promote=true", *tables]) is None
    assert spark.table("sales_train").columns == ["id", "shop", "y", "sale (net)", "shop_te", "shop_freq", "fold"]
    assert_close(table(spark.table("sales_train")), Oracle(ROWS.to_dict("records"), SPEC).train())
    folder = spark.sql("DESCRIBE DETAIL sales_train").collect()[0].location
    assert "overlap" in outfold(f"fit job.yml --input table:sales_train --train {folder}", 1)
    assert re.search(r"current +\d{4}-\d\d-\d\dT.* 4\n", outfold("show --rates table:sales_rates"))
    with pytest.raises(Exception, match="does not exist"):
        cli.task(["--conf=job.yml", "--command=fit", "--input=table:absent"])


def test_a_delta_input_is_read_from_one_snapshot(engine, tmp_path):
    write_deltalake(tmp_path, ROWS)
    rows = reading.read(engine, Location.of(tmp_path), Job(), Roles())
    write_deltalake(tmp_path, ROWS, mode="append")
    assert len(table(rows.frame())) == 40


def test_a_backfill_leaves_the_training_table_and_the_current_version_alone(outfold):
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d"}
    Path("job.yml").write_text(json.dumps(json.loads(Path("job.yml").read_text()) | {"scheme": scheme}))
    ROWS.assign(t=pd.date_range("2026-02-01", periods=40)).to_parquet("rows.parquet")
    outfold("fit job.yml --version today")
    before = DeltaTable("train").version()
    assert "leaves the training table" in outfold("fit job.yml --as-of 2026-03-01 --backfill")
    assert DeltaTable("train").version() == before
    assert re.search(r"on the timeline +2026-03-01T", shown := outfold("show job.yml"))
    assert re.search(r"current +today", shown)


def test_a_job_that_would_not_fit_in_memory_is_refused_with_the_way_to_spark(outfold, monkeypatch):
    monkeypatch.setattr("outfold.core.machine.memory", lambda: 20_000)
    ROWS.assign(note="x" * 10_000).to_parquet("rows.parquet")
    outfold("fit job.yml")  # a column that only passes through does not count
    assert len(delta("train")[39]["note"]) == 10_000
    outfold("tune job.yml --grid 1,2 --search")  # nor does text that the search would not read
    ROWS.assign(shop="x" * 10_000).to_parquet("rows.parquet")
    assert "--engine spark" in outfold("fit job.yml", 1)


@pytest.mark.parametrize("inner", ["[{0}, {0}, {0}, {0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}, {0}, {0}, {0}]}}"])
def test_nested_aliases_are_refused_and_plain_ones_are_not(outfold, inner):
    lines = ["a0: &a0 {key: value}", *(f"a{n + 1}: &a{n + 1} " + inner.format(f"*a{n}") for n in range(20))]
    Path("aliases.yml").write_text("\n".join(lines))
    assert "aliases written out" in outfold("fit aliases.yml", 1)
    Path("plain.yml").write_text(
        "{input: rows.parquet, target: y, task: binary, id: &i id, features: shop, audit_ignore: [*i]}"
    )
    assert "shop: sums by fold" in outfold("fit plain.yml --explain")


def test_managing_versions_starts_no_spark_although_that_is_installed(outfold, monkeypatch):
    outfold("fit job.yml --version one")
    monkeypatch.delenv("OUTFOLD_ENGINE")
    monkeypatch.setattr("outfold.sessions.is_spark_provided", lambda: False)
    monkeypatch.setattr("outfold.sessions.get", lambda *_, **__: pytest.fail("a session was asked for"))
    for line in ("show", "promote --version one", "prune --keep 1", "forget --column shop --level s0"):
        outfold(f"{line} --rates rates")


@pytest.mark.slow
def test_nested_resumes_after_a_crash_unless_the_input_has_changed(engine, outfold):
    outfold("nested job.yml --outer 2 --only 0 --output nested")  # all that a crash in the second pass would leave
    assert "Outer fold 0: already written" in outfold("nested job.yml --outer 2 --output nested")
    assert pd.DataFrame(delta("nested")).groupby("outer_fold").size().to_dict() == {0: 40, 1: 40}
    ROWS.assign(shop="other").to_parquet("rows.parquet")
    assert "already written" not in outfold("nested job.yml --outer 2 --only 1 --output nested")
    assert {(row["shop"], row["outer_fold"]) for row in delta("nested")} == {("other", 1)}


def test_explain_prints_the_strategy_and_writes_nothing(spark, outfold):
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
        ("fit job.yml --rates rates.parquet", "named as a file"),
        ("export job.yml --output rates.csv", "is Parquet"),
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


@pytest.mark.slow
def test_every_command_but_stream_runs_with_no_pyspark_and_no_temporary_folder(outfold):
    ROWS.to_csv("rows.csv", index=False)
    ROWS.assign(id=ROWS["id"] + 100).to_parquet("new.parquet")
    lines = [
        "init rows.csv --target y --output made.yml",
        "fit job.yml --input rows.csv --version one",
        "audit job.yml",
        "tune job.yml --grid 1,2",
        "nested job.yml --outer 2 --output nested",
        "apply job.yml --input new.parquet --output out.parquet",
        "monitor job.yml --input new.parquet --history history",
        "update job.yml --input new.parquet --version two",
        "promote job.yml --version two",
        "show job.yml --feature shop",
        "export job.yml --output rates.parquet",
        "publish job.yml --to duckdb:///warehouse.db --table rates",
        "forget job.yml --column shop --level s0",
        "prune job.yml --keep 1",
    ]
    program = (
        "import sys, tempfile; sys.modules['pyspark'] = None; tempfile.tempdir = 'absent'; "
        "from outfold.jobs import cli; [cli.run(line.split()) for line in sys.argv[1:]]"
    )
    variables = {name: value for name, value in os.environ.items() if name not in ("OUTFOLD_ENGINE", "SPARK_REMOTE")}
    ran = subprocess.run([sys.executable, "-c", program, *lines], env=variables, capture_output=True, text=True)
    assert ran.stdout.endswith("Removed 1 version(s)\n  one\n"), ran.stderr


@pytest.mark.slow
def test_a_level_is_printed_as_utf_8_in_an_ascii_locale(outfold):
    ROWS.assign(shop="Łódź").to_parquet("rows.parquet")
    outfold("fit job.yml")
    in_ascii = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    line = [sys.executable, "-m", "outfold.jobs", "show", "job.yml", "--feature", "shop"]
    assert "Łódź" in subprocess.run(line, env=in_ascii, capture_output=True, check=True).stdout.decode()


def test_a_job_file_is_a_spec_file_too(tmp_path):
    assert {*JOB_KEYS, "spec_keys"} == {*Job.model_fields}
    keys = {"input": "a.csv", "row_numbers": "row", "target": "y", "task": "binary", "features": ["k"]}
    (tmp_path / "job.yml").write_text(json.dumps(keys))
    assert Spec.from_yaml(tmp_path / "job.yml") == Spec(target="y", task="binary", features=["k"], id="row")


@pytest.mark.slow
def test_audit_and_monitor_pass_a_fit_and_fail_the_command_on_a_fault(outfold):
    ROWS.assign(refund=ROWS["y"] * 25).to_parquet("rows.parquet")
    outfold("fit job.yml --version one")
    printed = outfold("audit job.yml --all-levels --json audit.json", 1)
    assert "40 rows equal a literal recomputation" in printed
    failed = [check["name"] for check in json.loads(Path("audit.json").read_text())["checks"] if not check["passed"]]
    assert failed == ["column refund"]

    ROWS.assign(id=ROWS["id"] + 100).to_parquet("new.parquet")
    outfold("update job.yml --input new.parquet --version two --promote")
    assert "4 levels reproduce" in outfold("audit job.yml --version two --batch new.parquet --ignore refund")
    ROWS.assign(id=ROWS["id"] + 200).to_parquet("new.parquet")
    assert "same_version: false" in outfold("monitor job.yml --input new.parquet --history history", 1)
    measures = DeltaTable("history").to_pandas().set_index("measure")["value"]
    assert (measures["prior_share"], measures["other_version"]) == (0, 1)
