"""The bundle is validated, not run: against Databricks' job model, and against our own flags."""

from importlib.metadata import distribution
from pathlib import Path

import pytest
from databricks.bundles.jobs import Job
from ruamel.yaml import YAML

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
