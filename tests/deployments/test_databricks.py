"""The bundle against Databricks' job model and our own flags, and its daily tasks on local files."""

import json
from importlib.metadata import distribution
from pathlib import Path

import pytest
from databricks.bundles.jobs import Job
from deltalake import DeltaTable
from ruamel.yaml import YAML

from outfold import OutfoldError
from outfold.jobs import cli

BUNDLE = YAML(typ="safe").load(Path(__file__).parents[2] / "conf/databricks.yml")
FIT, DAILY = BUNDLE["resources"]["jobs"].values()


def test_the_job_fits_the_published_model_which_refuses_a_misspelt_key():
    assert [task.task_key for task in Job.from_dict(FIT).tasks] == ["fit", "audit", "promote"]
    assert [task.task_key for task in Job.from_dict(DAILY).tasks] == ["update", "monitor", "promote", "publish"]
    with pytest.raises(ValueError, match="shedule"):
        Job.from_dict(DAILY | {"shedule": {}})


@pytest.mark.parametrize("task", FIT["tasks"] + DAILY["tasks"], ids=lambda task: task["task_key"])
def test_each_task_calls_our_entry_point_with_flags_that_it_takes(task):
    wheel = task["python_wheel_task"]
    assert distribution(wheel["package_name"]).entry_points[wheel["entry_point"]].load() is cli.task
    passed = [
        f"--{name}={'2026-12-01' if '{{' in value else value}" for name, value in wheel["named_parameters"].items()
    ]
    assert cli.parser().parse_args(cli.positional(passed)).command == task["task_key"]


@pytest.mark.slow
@pytest.mark.embedded_only
def test_the_daily_job_stops_at_a_batch_whose_ids_have_all_changed(command):
    def run(task, batch):
        parameters = task["python_wheel_task"]["named_parameters"]
        here = {"conf": "job.yml", "input": batch, "rates": "rates", "history": "history"}
        here |= dict.fromkeys(["as-of", "version"], "2025-03-03")
        cli.task([f"--{name}={here.get(name, value)}" for name, value in parameters.items()])

    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d"}
    Path("job.yml").write_text(json.dumps({"target": "y", "task": "binary", "features": ["shop"], "scheme": scheme}))
    Path("first.csv").write_text("shop,t,y\n" + "a,2025-03-01,0\na,2025-03-01,1\n" * 5)
    Path("changed.csv").write_text("shop,t,y\n" + "A-1,2025-03-02,0\nA-1,2025-03-02,1\n" * 5)
    command("fit job.yml --input first.csv --train train --rates rates --as-of 2025-03-02")
    update, monitor, promote, _ = DAILY["tasks"]
    run(update, "changed.csv")
    with pytest.raises(OutfoldError, match="failed"):
        run(monitor, "changed.csv")
    run(promote, "")
    with pytest.raises(OutfoldError, match="failed"):  # a rerun judges by the same version
        run(monitor, "changed.csv")
    measures = DeltaTable("history").to_pandas().query("measure == 'prior_share'")
    assert measures["value"].tolist() == [1, 1]
