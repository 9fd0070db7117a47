"""The demo, the job files in conf/ and the notebooks."""

import json
import re
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from outfold import Spec
from outfold.jobs import cli, flights
from outfold.storage.yaml_files import read_yaml
from tests.deployments.processes import ROOT, delta

pytestmark = pytest.mark.slow

CLAIMS = {
    "1_leakage": [
        "(scores['offline validation'][['naive', 'leave one out']] > 0.95).all()",
        "(scores['offline validation'][['kfold', 'ordered', 'as_of']] < 0.55).all()",
        "(scores['new rows'] < 0.55).all()",
    ]
}


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    """Every twentieth flight, beside a copy of conf/."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "conf", "conf")
    flights.prepare(table := flights.flights()[::20])
    return table


def test_the_demo_prints_levels_m_and_the_share_of_the_prior(prepared, capsys):
    assert flights.demo() == 0
    known, december = (prepared[prepared["month"] < 12].dropna(subset="late"), prepared[prepared["month"] == 12])
    unseen = (~december["tailnum"].isin(known["tailnum"])).mean()
    assert re.search(rf"tailnum +{known['tailnum'].nunique():,} +[\d,.]+ .* {unseen:.2%}", capsys.readouterr().out)
    assert len(delta("out/flights/december_encoded")) == len(december)


@pytest.mark.parametrize("name", ["as_of", "entities", "ordered"])
def test_a_job_file_runs(prepared, name):
    assert cli.main(["fit", conf := f"conf/flights_{name}.yml"]) == 0
    assert len(delta(read_yaml(conf)["train"]).filter(like="_te").dropna()) > 0.95 * (prepared["month"] < 12).sum()


def test_tune_writes_a_job_file_that_fit_takes_and_a_failed_check_fails_the_command(prepared):
    assert (
        cli.main(
            ["tune", "conf/flights_entities.yml", "--grid", "1,30", "--output", "tuned.yml", "--html", "tune.html"]
        )
        == 0
    )
    assert cli.main(["fit", "tuned.yml", "--explain"]) == 0
    keys = {key: value for key, value in read_yaml("tuned.yml").items() if key in Spec.model_fields}
    assert {feature.smoothing for feature in Spec(**keys).features} <= {1, 30}
    assert Path("tune.html").read_text().count("<img") == 3
    batch = prepared.assign(shop="new", state="TX", t=prepared["time_hour"] + pd.DateOffset(years=13))
    batch.to_parquet("batch.parquet")
    assert (
        cli.main(["monitor", "--rates", f"{ROOT}/tests/format_1", "--input", "batch.parquet", "--json", "monitor.json"])
        == 1
    )
    assert json.loads(Path("monitor.json").read_text())["passed"] is False


@pytest.mark.wide
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_plots(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("OUTFOLD_NOTEBOOK_SHARE", "0.05")
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += [nbformat.v4.new_code_cell(f"assert {claim}, scores") for claim in CLAIMS.get(path.stem, [])]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
