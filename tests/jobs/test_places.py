"""The guard on every command's outputs, which acts before Spark starts."""

import json
from pathlib import Path

import pytest

from outfold import OutfoldError
from outfold.jobs import cli
from outfold.jobs.context import Context

JOB = {"target": "y", "task": "binary", "id": "id", "features": ["shop"]}
PLACES = {"input": "data/rows.csv", "train": "train", "rates": "rates", "history": "history"}


@pytest.fixture(autouse=True)
def _job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.yml").write_text(json.dumps(JOB | PLACES))
    Path("data").mkdir()
    Path("data/rows.csv").write_text("id,shop,y\n")
    Path("link").symlink_to("data")


def context(line):
    return Context(cli.parser().parse_args(line.split()))


@pytest.mark.parametrize(
    ("line", "harmed"),
    [
        ("export job.yml --output data/rows.csv", "the input"),
        ("export job.yml --output rates/_delta_log/x", "the rate table"),
        ("export job.yml --output job.yml", "the job file"),
        ("monitor job.yml --json link/rows.csv", "the input"),
        ("monitor job.yml --input new.csv --html data/rows.csv", "the input"),
        ("monitor job.yml --input link/*.{csv,tsv} --json data/more.csv", "the input"),
        ("monitor job.yml --input data/[^x]*.csv --json data/more.csv", "the input"),
        ("monitor job.yml --history rates", "the rate table"),
        ("monitor job.yml --json report --html ./report", "--html"),
        ("audit job.yml --json train/part.parquet", "the training table"),
        ("tune job.yml --output tuned.yml --json tuned.yml", "--json"),
        ("apply job.yml --output train", "the training table"),
        ("fit job.yml --input data --scratch data", "the input"),
        ("fit job.yml --input s3://b/rows --train s3a://b/rows/train", "the input"),
        ("update job.yml --input /Volumes/a/b/c --rates dbfs:/Volumes/a/b", "the input"),
        ("fit job.yml --input a.csv --input b.csv --train a.csv", "the input"),
        ("nested job.yml --output .", "the job file"),
    ],
)
def test_an_output_may_not_overlap_any_other_place(line, harmed):
    with pytest.raises(OutfoldError, match=rf"and {harmed} \(.*\) overlap"):
        context(line)


@pytest.mark.parametrize(
    "line",
    [
        "fit job.yml --scratch .",
        "fit job.yml --input data/*.csv --train data/train",
        "fit job.yml --explain --train data",
        "monitor job.yml --input train --json data/report.json",
        "nested job.yml --output train",
        "audit job.yml --train data",
    ],
)
def test_places_that_only_lie_side_by_side_or_are_only_read_are_accepted(line):
    assert context(line).job.rates == "rates"


@pytest.mark.parametrize("other", ["data/rows.csv", "link", "data/*.csv"])
def test_an_input_may_not_hold_another(other):
    with pytest.raises(OutfoldError, match="would count twice"):
        context(f"fit job.yml --input data/rows.csv --input {other}")


@pytest.mark.parametrize("twice", ["--train a --train b", "--format csv --format=parquet", "--csv text=a --csv text=b"])
def test_a_flag_with_one_value_is_refused_if_given_two(twice, capsys):
    with pytest.raises(SystemExit):
        context(f"fit job.yml {twice}")
    assert "given twice" in capsys.readouterr().err
