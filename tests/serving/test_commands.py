"""`export` in each of its modes, and `apply`, on a copy of the first release's rate table."""

import shutil
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from deltalake import DeltaTable

from outfold import Lookup, Spec, fit
from outfold.jobs import cli
from outfold.storage import tables
from tests.serving.daily import mostly_in_process

NEW = pd.DataFrame({"id": [0, 1, 2], "shop": ["a|b", "c", "new"], "state": ["NY", "NY", "TX"]})
MARCH = [0.75, 0.25, 0.5]


@pytest.fixture
def outfold(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with `rates` and `new.csv`. Returns what it printed."""
    shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "rates")
    monkeypatch.chdir(tmp_path)
    NEW.to_csv("new.csv", index=False)

    def run(line, status=0):
        found = cli.main(line.split())
        printed = capsys.readouterr()
        assert found == status, printed
        return printed

    return run


def test_export_writes_a_file_for_lookup_and_spares_what_the_job_reads(outfold, tmp_path):
    outfold(f"export --rates rates --version march --output {tmp_path.as_uri()}/served/march.parquet")
    assert Lookup("served/march.parquet").apply(NEW)["shop_te"].tolist() == MARCH

    Path("job.yml").write_text("{input: new.csv, rates: rates, target: y, task: binary, id: id, features: shop}")
    for command in ("export", "apply"):
        for output in ("new.csv", "rates/inside"):
            assert "overlap" in outfold(f"{command} job.yml --output {output}", 1).err
    assert pd.read_csv("new.csv").equals(NEW)


def test_export_prints_sql_that_runs(outfold):
    printed = outfold("export --rates rates --version march --sql duckdb --input-table new_rows").out
    database = duckdb.connect()
    database.from_arrow(DeltaTable("rates").to_pyarrow_table()).create("rates")
    database.from_df(NEW).create("new_rows")
    assert database.execute(printed).df().sort_values("id")["shop_te"].tolist() == MARCH


@mostly_in_process
def test_export_writes_a_feature_table_and_keeps_its_properties_the_next_time(engine, outfold):
    shops = Path("shops").resolve()
    line = f"export --rates {Path('rates').resolve()} --feature-table shop --output {shops}"
    outfold(line)
    tables.at(shops, engine).set_properties({"team": "fraud"})
    outfold(line)
    assert DeltaTable("shops").metadata().configuration["team"] == "fraud"
    rows = DeltaTable("shops").to_pandas().sort_values("valid_from").set_index("shop_key")
    assert rows.loc["a%7Cb", "shop_te"].tolist() == [0.75, 0.25]


def test_apply_writes_the_encoded_rows_unless_too_many_are_unseen(outfold):
    command = "apply --rates rates --version march --input new.csv --output encoded"
    assert "33.3% of the rows have an unseen 'shop'" in outfold(f"{command} --max-unseen 0.3", 1).err
    assert not Path("encoded").exists()
    outfold(command)
    assert DeltaTable("encoded").to_pandas().sort_values("id")["shop_te"].tolist() == MARCH


def test_apply_refuses_the_labelled_training_rows_unless_told(outfold):
    rows = NEW.assign(y=[0, 1, 1])
    rows.to_csv("train.csv", index=False)
    fit(rows, Spec(target="y", task="binary", id="id", features="shop")).rates.save("fresh")
    command = "apply --rates fresh --input train.csv --output encoded"
    assert "--allow-leakage" in outfold(command, 1).err
    assert not Path("encoded").exists()
    outfold(f"{command} --allow-leakage")
    assert len(DeltaTable("encoded").to_pandas()) == 3
