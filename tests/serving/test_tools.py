"""The exports in real dbt and real Feast, each in an environment of its own."""

import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from outfold import RateTable, Spec, fit
from outfold.sessions import EMBEDDED
from tests.deployments.processes import ROOT, run
from tests.frames import assert_close, day, frame_with_more_labels, table
from tests.serving.daily import FIRST_DAY, LAG, ROWS, SCHEME, daily_versions

PROFILE = "outfold: {target: test, outputs: {test: {type: duckdb, path: store.db}}}"
CALL_THE_EXAMPLE = """
import pandas as pd
rows = pd.read_parquet("rows.parquet")
for_training(rows).sort_values("id")[["id", *columns]].to_parquet("training.parquet")
for_serving(rows)[columns].to_parquet("serving.parquet")
"""


def installed(folder, *packages):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    run(*uv, "venv", "--python", sys.executable, folder)
    run(*uv, "pip", "install", "--python", folder, *packages, UV_SYSTEM_CERTS=1)
    return folder / "bin"


def as_rows(frame):
    return pa.Table.from_pandas(frame).to_pylist()


@pytest.mark.wide
def test_dbt_builds_what_apply_gives_and_its_tests_notice_other_features(command, tmp_path, monkeypatch):
    odd = "{{ 1 / 0 }} {% it's"
    df = frame_with_more_labels(EMBEDDED, ROWS)
    df = df.append_column(odd, df["j"])
    spec = Spec(target="colour", task="multiclass", id="id", features=[odd, {"column": "k", "parent": "state"}])
    rates = fit(df[:60], spec).rates
    rates.save("rates")
    new = df[60:].select(["id", "k", "state", odd])
    with duckdb.connect("store.db") as database:
        database.from_arrow(new).create("sales")
    command("publish --rates rates --to duckdb:///store.db --table rates")
    command("export --rates rates --dbt project --input-table sales")
    Path("profiles.yml").write_text(PROFILE)
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    dbt = (
        installed(tmp_path / "env", "dbt-core==1.11.17", "dbt-duckdb==1.12.0", f"duckdb=={duckdb.__version__}") / "dbt"
    )

    def build():
        line = [dbt, "build", "--no-send-anonymous-usage-stats", "--project-dir", "project", "--profiles-dir", "."]
        return subprocess.run(line, capture_output=True, text=True).stdout

    assert "PASS=5 WARN=0 ERROR=0" in build()
    with duckdb.connect("store.db") as database:
        assert_close(pa.table(database.table("sales_encoded").order("id")).to_pylist(), table(rates.apply(new)), 1e-12)

    fit(df, spec.replace(features=["state"])).rates.save("rates")
    command("publish --rates rates --to duckdb:///store.db --table rates")
    assert re.search(r"FAIL 1 not_null_sales_checks_current_version_has_every_feature", build())

    Path("project/models/outfold/sales_rates.sql").write_text("select 1")
    assert "outfold did not write it" in command(
        "export --rates rates --dbt project/models/outfold --input-table sales", 1
    )


@pytest.mark.wide
def test_feast_gives_the_training_table_and_what_lookup_gives(command, tmp_path):
    daily = daily_versions(tmp_path / "rates", target="y", features=["merchant"])
    for _ in range(2):  # the folders then also hold files that the tables have removed
        command("export --rates rates --feature-table --output features")
    live = [row for row in ROWS if row["t"] >= day(FIRST_DAY, LAG)]
    rows = pd.DataFrame([*live, live[0] | {"id": 999, "merchant": "new"}]).rename(columns={"t": "event_timestamp"})
    rows[["id", "merchant", "event_timestamp"]].to_parquet("rows.parquet")

    (example,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/feature-stores.md").read_text(), re.M | re.S)
    Path("example.py").write_text(example + CALL_THE_EXAMPLE)
    packages = ["feast[duckdb]==0.69.0", "duckdb==1.5.5", "duckdb-extension-delta==1.5.5"]
    python = installed(tmp_path / "env", *packages) / "python"
    # DuckDB would download the extension. It checks its makers' signature on this copy, as it does on any other.
    (extension,) = tmp_path.glob("env/**/delta.duckdb_extension")
    run(python, "-c", f"import duckdb; duckdb.install_extension('{extension}')", HOME=tmp_path)
    run(python, "example.py", cwd=tmp_path, HOME=tmp_path, FEAST_USAGE="False", DO_NOT_TRACK=1)
    training = as_rows(pd.read_parquet("training.parquet"))
    assert_close(training[:-1], [daily.expected[row["id"]] for row in live], 1e-12)
    assert (training[-1]["id"], training[-1]["merchant_n"]) == (999, 0)
    served = [*map(daily.rates.lookup().encode, as_rows(rows[["merchant"]]))]
    assert_close(as_rows(pd.read_parquet("serving.parquet")), served, 1e-12)


def test_every_features_tables_give_each_window_and_what_an_unseen_level_gets(engine, tmp_path):
    features = [{"column": "k", "parent": "state"}]
    spec = Spec(target="y", task="binary", features=features, scheme=SCHEME | {"window": ["1d", "all"]})
    rates = fit(frame_with_more_labels(EMBEDDED, ROWS), spec).rates
    rates.save(tmp_path / "rates")
    RateTable.export_feature_table(engine, tmp_path / "rates", None, tmp_path / "all")
    asked = {
        ("k", f"CA|{ROWS[0]['k']}"): {"state": "CA", "k": ROWS[0]["k"]},
        ("k_parent1", "N%7CY"): {"state": "N|Y", "k": "new"},
        ("priors", "all"): {"state": "new", "k": "new"},
    }
    for (name, key), row in asked.items():
        found = DeltaTable(tmp_path / "all" / name).to_pyarrow_table().to_pylist()
        assert_close([each for each in found if each[f"{name}_key"] == key], [rates.lookup().encode(row)], 1e-12)
