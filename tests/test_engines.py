"""The two engines give the same numbers and share their tables, and the embedded one names what it cannot do."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from outfold import OutfoldError, RateTable, Spec, fit
from outfold.jobs import session
from outfold.spark.engine import engine_of
from outfold.spark.engine.embedded import is_embedded
from outfold.storage.location import Location
from outfold.storage.properties import read_properties
from tests.deployments.processes import environment, run
from tests.frames import assert_close, table

SPEC = Spec(target="y", task="binary", id="id", features="k")
COMMANDS = "import sys; from outfold.jobs import cli; [cli.run(each.split()) for each in sys.argv[1:]]"


def embedded_commands(*lines):
    """In another process, because one process holds one engine."""
    return run(sys.executable, "-c", COMMANDS, *lines, cwd=Path.cwd(), OUTFOLD_ENGINE="embedded")


def shops(start=0, count=60):
    ids = pd.Series(range(start, start + count))
    return pd.DataFrame({"id": ids, "k": "é|" + (ids % 7).astype(str), "y": ids % 3 // 2})


@pytest.mark.short
@pytest.mark.spark_only
def test_each_engine_carries_on_with_the_tables_of_the_other(spark, command, tmp_path, monkeypatch):
    (folder := tmp_path / "my données [1]").mkdir()
    monkeypatch.chdir(folder)
    Path("rows").mkdir()
    for at, name in enumerate(["a b%41é[+].parquet", "c.parquet"]):  # a file's name is a part of its rows' ids
        shops(60 * at).rename(columns={"id": "the note"}).to_parquet(f"rows/{name}")
    job = {"input": "rows", "train": "../train", "rates": "../rates", "row_numbers": "row"}
    Path("job.yml").write_text(json.dumps(job | {"target": "y", "task": "binary", "features": ["k"]}))

    embedded_commands("fit job.yml --version 1:é%/'")
    train = Location.of("../train")
    from_embedded = table(train.read(spark), by="row")
    assert read_properties(spark, train)["outfold.rates.version"] == "1:é%/'"
    command("fit job.yml --version two --promote")
    assert_close(table(train.read(spark), by="row"), from_embedded, 1e-12)

    printed = embedded_commands(
        "fit job.yml --version two",  # which is refused unless Spark's version holds the same rates
        "forget job.yml --column k --level é|0",
        "promote job.yml --version 1:é%/'",
        "prune job.yml --keep 0",
    )
    assert "Removed 2 row(s)" in printed
    assert RateTable.load(spark, "../rates").levels.count() == 6
    assert_close(table(train.read(spark), by="row"), from_embedded, 1e-12)


@pytest.mark.slow
@pytest.mark.spark_only
def test_the_embedded_engine_reads_a_table_with_mapped_columns_and_deleted_rows(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = Location.of("rows")
    features = {"delta.columnMapping.mode": "name", "delta.enableDeletionVectors": "true"}
    writer = spark.createDataFrame(shops()).coalesce(1).write.format("delta").options(**features)
    writer.partitionBy("y").save(rows.path)
    spark.sql(f"DELETE FROM {rows.sql} WHERE id < 20 OR id % 3 = 2")  # which empties one of the files
    Path("job.yml").write_text(json.dumps(SPEC.stored() | {"input": "rows", "train": "train", "rates": "rates"}))
    embedded_commands("fit job.yml")
    assert_close(table(Location.of("train").read(spark)), table(fit(rows.read(spark), SPEC).train), 1e-12)


@pytest.mark.embedded_only
@pytest.mark.parametrize("name", ["my données", "what?*{a}#"])
def test_a_table_is_written_where_its_path_says(spark, command, name):
    (folder := Path.cwd() / name).mkdir()
    shops().to_parquet(folder / "rows.parquet")
    places = {key: f"{name}/{key}" for key in ("train", "rates")} | {"input": f"{name}/rows.parquet"}
    Path("job.yml").write_text(json.dumps(SPEC.stored() | places))
    command("fit job.yml --version one")
    command("fit job.yml --version two --promote")
    assert {each.name for each in Path.cwd().iterdir()} == {name, "job.yml"}
    shutil.move(folder, "moved")
    assert RateTable.load(spark, "moved/rates").version == "two"
    assert Location.of("moved/train").read(spark).count() == 60


@pytest.mark.slow
@pytest.mark.embedded_only
def test_writers_in_several_processes_lose_nothing(spark, tmp_path):
    program = (
        "import sys, outfold, pandas; rows = pandas.read_parquet('rows.parquet'); "
        f"rates = outfold.fit(rows, outfold.Spec(**{SPEC.stored()})).rates; print(flush=True); input(); "
        "[rates.save('rates', f'{sys.argv[1]}{at}', promote=True) for at in range(4)]"
    )
    shops().to_parquet(tmp_path / "rows.parquet")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path, "env": environment()}
    writers = [subprocess.Popen([sys.executable, "-c", program, name], **pipes) for name in "abc"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.close()
    assert [writer.wait(300) for writer in writers] == [0, 0, 0]
    versions = RateTable.versions(spark, tmp_path / "rates")
    assert sorted(each.name for each in versions) == [f"{name}{at}" for name in "abc" for at in range(4)]
    kinds = Location.of(tmp_path / "rates").read(spark).where("kind NOT IN ('live', 'state')").groupBy("kind").count()
    assert dict(kinds.collect()) == {"current": 1, "version": 12, "prior": 12, "level": 12 * 7}


@pytest.mark.embedded_only
def test_what_the_embedded_engine_cannot_do_is_refused_by_name(spark, command):
    rates = fit(shops(), SPEC).rates
    stream = spark.readStream.format("rate").load().selectExpr("string(value) AS k")
    for words, attempt in {
        "no catalog": lambda: rates.save("table:rates"),
        "open oss://": lambda: RateTable.load(spark, "oss://bucket/rates"),
        "keep a Delta table at": lambda: rates.save("rates[1]"),
        "a stream": lambda: rates.apply(stream),
    }.items():
        with pytest.raises(OutfoldError, match=f"embedded engine cannot .*{words}.*--engine spark"):
            attempt()
    rates.save("rates")
    shops().to_csv("rows.csv")
    assert "`csv.escape`" in command("apply --rates rates --input rows.csv --csv escape=\\ --output out", 1)


@pytest.mark.slow
@pytest.mark.embedded_only
@pytest.mark.parametrize("scheme", ["kfold", {"kind": "ordered", "order": "id"}], ids=["kfold", "ordered"])
def test_the_last_of_many_features_gets_what_it_gets_alone(spark, scheme):
    rows = shops().assign(**{f"f{at}": lambda each, at=at: each["id"] % (at + 2) for at in range(20)})
    spec = SPEC.replace(scheme=scheme, smoothing=3)
    together = fit(engine_of(spark).send(pa.table(rows)), spec.replace(features=[*rows.columns[3:], "k"])).train
    assert_close(table(together), fit(pa.table(rows), spec).train.to_pylist())


@pytest.mark.slow
@pytest.mark.embedded_only
def test_a_forked_process_is_refused_and_does_not_hang():
    program = (
        "import multiprocessing; from outfold.jobs import session; session.get(); "
        "(child := multiprocessing.get_context('fork').Process(target=session.get)).start(); child.join()"
    )
    assert "cannot be used in a forked process" in run(sys.executable, "-c", program)


def test_a_running_session_is_never_swapped_for_the_other_engine(spark, monkeypatch):
    own, other = ("embedded", "spark") if is_embedded(spark) else ("spark", "embedded")
    monkeypatch.setenv("OUTFOLD_ENGINE", other)
    assert session.get() is session.get(engine=own) is spark
    with pytest.raises(OutfoldError, match="Stop it first"):
        session.get(engine=other)
    monkeypatch.setenv("OUTFOLD_ENGINE", "embeded")
    with pytest.raises(OutfoldError, match="Did you mean 'embedded'"):
        session.get()
