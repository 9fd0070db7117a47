"""The two engines give the same numbers and share their tables, and the embedded one names what it cannot do."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable

import outfold
from outfold import OutfoldError, RateTable, Spec, fit
from outfold.jobs import session
from outfold.sessions import EMBEDDED
from outfold.storage import tables
from tests.deployments.processes import environment
from tests.frames import assert_close, sent, table

SPEC = Spec(target="y", task="binary", id="id", features="k")


def shops(start=0, count=60):
    ids = pd.Series(range(start, start + count))
    return pd.DataFrame({"id": ids, "k": "é|" + (ids % 7).astype(str), "y": ids % 3 // 2})


@pytest.mark.short
def test_each_engine_carries_on_with_the_tables_of_the_other(spark, command, tmp_path, monkeypatch):
    (folder := tmp_path / "my données [1]").mkdir()
    monkeypatch.chdir(folder)
    Path("rows").mkdir()
    for at, name in enumerate(["a b%41é[+].parquet", "c.parquet"]):  # a file's name is a part of its rows' ids
        shops(60 * at).rename(columns={"id": "the note"}).to_parquet(f"rows/{name}")
    job = {"input": "rows", "train": "../train", "rates": "../rates", "row_numbers": "row"}
    Path("job.yml").write_text(json.dumps(job | {"target": "y", "task": "binary", "features": ["k"]}))

    command("fit job.yml --version 1:é%/' --engine embedded")
    train = tables.at("../train", spark)
    from_embedded = table(train.read(), by="row")
    assert train.properties()["outfold.rates.version"] == "1:é%/'"
    command("fit job.yml --version two --promote")
    assert_close(table(train.read(), by="row"), from_embedded, 1e-12)

    command("fit job.yml --version two --engine embedded")  # which is refused unless Spark's holds the same rates
    assert "Removed 2 row(s)" in command("forget job.yml --column k --level é|0 --engine embedded")
    command("promote job.yml --version 1:é%/' --engine embedded")
    command("prune job.yml --keep 0 --engine embedded")
    assert RateTable.load(spark, "../rates").levels.count() == 6
    assert_close(table(train.read(), by="row"), from_embedded, 1e-12)


def test_a_file_that_deltalake_would_fail_to_remove_is_left_to_spark(spark, tmp_path):
    fit(sent(spark, pa.table(shops())), SPEC).rates.save(tmp_path, "été")
    with pytest.raises(OutfoldError, match=r"not ASCII.*--engine spark"):
        RateTable.forget(EMBEDDED, tmp_path, {"k": "é|0"})
    assert len(RateTable.load(EMBEDDED, tmp_path).levels) == 7


def test_the_embedded_engine_reads_a_table_with_mapped_columns_and_deleted_rows(spark, command):
    rows = tables.at("rows", spark)
    features = {"delta.columnMapping.mode": "name", "delta.enableDeletionVectors": "true"}
    writer = spark.createDataFrame(shops()).coalesce(1).write.format("delta").options(**features)
    writer.partitionBy("y").save(rows.location.path)
    spark.sql(f"DELETE FROM {rows.location.sql} WHERE id < 20 OR id % 3 = 2")  # which empties one of the files
    Path("job.yml").write_text(json.dumps(SPEC.stored() | {"input": "rows", "train": "train", "rates": "rates"}))
    command("fit job.yml --engine embedded")
    assert_close(table(tables.at("train", spark).read()), table(fit(rows.read(), SPEC).train), 1e-12)


@pytest.mark.parametrize("name", ["my données", "what?*{a}#"])
def test_a_table_is_written_where_its_path_says(command, name):
    (folder := Path.cwd() / name).mkdir()
    shops().to_parquet(folder / "rows.parquet")
    places = {key: f"{name}/{key}" for key in ("train", "rates")} | {"input": f"{name}/rows.parquet"}
    Path("job.yml").write_text(json.dumps(SPEC.stored() | places))
    command("fit job.yml --version one")
    command("fit job.yml --version two --promote")
    assert {each.name for each in Path.cwd().iterdir()} == {name, "job.yml"}
    shutil.move(folder, "moved")
    assert outfold.load("moved/rates").version == "two"
    assert DeltaTable("moved/train").count() == 60


@pytest.mark.slow
def test_writers_in_several_processes_lose_nothing(tmp_path):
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
    versions = RateTable.versions(tmp_path / "rates")
    assert sorted(each.name for each in versions) == [f"{name}{at}" for name in "abc" for at in range(4)]
    kinds = DeltaTable(tmp_path / "rates").to_pandas()["kind"].value_counts().drop(["live", "state"])
    assert kinds.to_dict() == {"current": 1, "version": 12, "prior": 12, "level": 12 * 7}


def test_what_the_embedded_engine_cannot_do_is_refused_with_the_way_to_spark(command):
    rates = fit(shops(), SPEC).rates
    for attempt in (lambda: rates.save("table:rates"), lambda: RateTable.load(session.get(), "hdfs://127.0.0.1/rates")):
        with pytest.raises(OutfoldError, match="Spark"):
            attempt()
    with pytest.raises(AttributeError, match=r"no `sql`.*outfold\[spark\]"):
        session.get().sql("SELECT 1")


def test_a_running_session_is_used_unless_the_embedded_engine_is_asked_for(spark, monkeypatch):
    monkeypatch.delenv("OUTFOLD_ENGINE")
    assert session.get() is spark
    assert session.get(engine="embedded") is EMBEDDED
    monkeypatch.setenv("OUTFOLD_ENGINE", "embeded")
    with pytest.raises(OutfoldError, match="Did you mean 'embedded'"):
        session.get()
