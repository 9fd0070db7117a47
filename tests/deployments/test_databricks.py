"""The bundle against Databricks' job model and our own flags, and its daily tasks on local files."""

import json
import os
import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd
import pytest
from databricks.bundles.jobs import Job
from deltalake import DeltaTable, write_deltalake
from ruamel.yaml import YAML

from outfold import OutfoldError, load
from outfold.jobs import cli, secret_scopes
from tests import postgres
from tests.deployments import processes, secrets_api

BUNDLE = YAML(typ="safe").load(Path(__file__).parents[2] / "conf/databricks.yml")
(DAILY,) = BUNDLE["resources"]["jobs"].values()


def test_the_job_fits_the_published_model_which_refuses_a_misspelt_key():
    tasks = Job.from_dict(DAILY).tasks
    assert [task.task_key for task in tasks] == ["sync", "audit", "monitor", "promote", "publish"]
    assert [task.depends_on[0].task_key for task in tasks[1:]] == [task.task_key for task in tasks[:-1]]
    with pytest.raises(ValueError, match="shedule"):
        Job.from_dict(DAILY | {"shedule": {}})


@pytest.mark.parametrize("task", DAILY["tasks"], ids=lambda task: task["task_key"])
def test_each_task_calls_our_entry_point_with_flags_that_it_takes(task):
    wheel = task["python_wheel_task"]
    assert distribution(wheel["package_name"]).entry_points[wheel["entry_point"]].load() is cli.task
    passed = [
        f"--{name}={'2026-12-01' if '{{' in value else value}" for name, value in wheel["named_parameters"].items()
    ]
    assert cli.parser().parse_args(cli.positional(passed)).command == task["task_key"]


@pytest.mark.slow
def test_a_batch_whose_ids_have_all_changed_stops_the_daily_job_and_is_not_lost(command):
    sync, audit, monitor, promote, _ = DAILY["tasks"]

    def run(task, day):
        parameters = task["python_wheel_task"]["named_parameters"]
        here = {
            "conf": "job.yml",
            "input": "batch.parquet" if task is monitor else "input",
            "as-of": day,
            "version": day,
        }
        here |= {name: name for name in ("train", "rates", "history")}
        cli.task([f"--{name}={here.get(name, value)}" for name, value in parameters.items()])

    def arrive(shop, day):
        rows = pd.DataFrame({"id": [f"{day}:{row}" for row in range(40)], "shop": shop, "t": day, "y": [0, 1] * 20})
        rows.to_parquet("batch.parquet")
        write_deltalake("input", rows, mode="append")

    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d"}
    spec = {"target": "y", "task": "binary", "id": "id", "features": ["shop"], "scheme": scheme}
    Path("job.yml").write_text(json.dumps(spec))
    arrive("a", "2025-03-01")
    for task in (sync, audit, monitor, promote):
        run(task, "2025-03-02")

    arrive("A-1", "2025-03-02")
    run(sync, "2025-03-03")
    for _ in range(2):  # a rerun judges by the same version
        with pytest.raises(OutfoldError, match="failed"):
            run(monitor, "2025-03-03")
    assert DeltaTable("history").to_pandas().query("measure == 'prior_share'")["value"].tolist() == [1, 1]

    arrive("a", "2025-03-03")
    for task in (sync, audit, monitor, promote):
        run(task, "2025-03-04")
    assert load("rates").levels_as("pandas").set_index("level")["n"].to_dict() == {"a": 80, "A-1": 40}


@pytest.fixture
def scopes(monkeypatch):
    """Each scope's secrets, for the test to fill in."""
    held = {}
    with secrets_api.serving(held) as variables:
        for name in [name for name in os.environ if name.startswith(("DATABRICKS_", "PG", "GOOGLE_"))]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield held


@pytest.mark.slow
def test_the_publish_task_logs_in_with_the_password_in_its_secret_scope(scopes, tmp_path):
    rates = shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "rates")
    parameters = DAILY["tasks"][-1]["python_wheel_task"]["named_parameters"]
    assert parameters["secret-scope"] == "${var.secret_scope}"

    with postgres.server() as database:
        database.autocommit = True
        database.execute("CREATE USER ml SUPERUSER PASSWORD 'hunter2'")
        (rules,) = database.execute("SHOW hba_file").fetchone()
        Path(rules).write_text("local all all scram-sha-256")
        database.execute("SELECT pg_reload_conf(), pg_sleep(0.2)")
        here = {"rates": rates, "to": postgres.url(database).replace("test@", "ml@"), "secret-scope": "outfold"}
        task = [sys.executable, "-c", "from outfold.jobs import cli; cli.task()", "--engine=embedded"]
        task += [f"--{name}={value}" for name, value in (parameters | here).items()]

        scopes["outfold"] = {"PGPASSWORD": b"hunter1"}
        refusal = processes.run(*task, status=1)
        assert "password authentication failed" in refusal
        scopes["outfold"] = {"PGPASSWORD": b"hunter2\n"}
        printed = processes.run(*task)
        versions = {*database.execute("SELECT version FROM outfold_rates WHERE kind = 'level'")}
    assert versions == {("march",), ("april",)}
    assert "hunter" not in refusal + printed


@pytest.mark.slow
def test_a_key_file_from_a_scope_is_private_and_is_removed_and_other_keys_are_left_alone(scopes):
    scopes["shared"] = {"google_application_credentials": b"{}", "LD_PRELOAD": b"other.so"}
    with secret_scopes.as_variables("shared"):
        file = Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"])
        assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"{}", 0o600)
        assert os.environ.get("LD_PRELOAD") != "other.so"
    assert not file.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scope", "words"), [("outfld", "cannot read the secret scope 'outfld'"), ("outfold", "put-secret outfold PGP")]
)
def test_a_misspelt_scope_or_key_is_named(scopes, scope, words):
    scopes["outfold"] = {"password": b"hunter2"}
    with pytest.raises(OutfoldError, match=words), secret_scopes.as_variables(scope):
        pass
