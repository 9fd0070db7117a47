"""The examples in the README and the docs run as written."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from outfold.jobs import cli
from outfold.jobs.job import Job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.slow
def test_the_readme_and_the_mlflow_example_run(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    names = {"spark": spark}
    for block in blocks(ROOT / "README.md", "python") + blocks(ROOT / "docs/mlflow.md", "python"):
        exec(block, names)
    served = {row.merchant: row.merchant_te for row in names["served"].collect()}
    assert names["lookup"].encode({"merchant": "m3"})["merchant_te"] == served["m3"] != served["new"]
    expected = names["model"].predict_proba([[served["m3"]], [served["new"]]])[:, 1]
    assert names["scores"] == pytest.approx(expected)


@pytest.mark.slow
def test_every_step_of_the_tutorial_runs(command, monkeypatch):
    read_csv = pd.read_csv
    monkeypatch.setattr(pd, "read_csv", lambda path: read_csv(path)[::20])  # for speed
    names, said = {}, ""
    for language, block in re.findall(
        r"^```(python|sh)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S
    ):
        if language == "python":
            exec(block, names)
        else:
            said += "".join(command(line) for line in re.findall(r"^outfold (.*)", block, re.M))
    assert "All checks passed." in Path("audit.html").read_text()
    assert len(pd.read_parquet("out/job/train.parquet")) == len(pd.read_parquet("flights"))  # with the new day
    assert f"Rows: {len(pd.read_parquet('flights')):,}" in said
    assert names["lookup"].version == "2013-12-02T00:00:00Z"
    assert names["row"]["tailnum_te"] == pytest.approx(names["row"]["carrier_te"])  # as the aircraft is new
    assert names["auc"] > 0.55


def test_the_readmes_first_example_prints_what_it_shows(capsys):
    exec(blocks(ROOT / "README.md", "python")[0], {})
    assert capsys.readouterr().out == blocks(ROOT / "README.md", "text")[0]


def test_the_scikit_learn_example_runs():
    exec(*blocks(ROOT / "docs/scikit-learn.md", "python"), names := {})
    assert names["predicted"].tolist() == [True, False]


def test_every_command_line_parses_and_every_job_file_loads(tmp_path):
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    commands = {
        cli.parser().parse_args(shlex.split(line, comments=True)[1:]).command
        for line in lines
        if line.startswith("outfold ")
    }
    assert commands == {*cli.COMMANDS}
    for block in (block for page in PAGES for block in blocks(page, "yaml")):
        (tmp_path / "job.yml").write_text(block)
        Job.of(cli.parser().parse_args(["export", str(tmp_path / "job.yml"), "--output=rates"]))  # refuses a mistake


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
