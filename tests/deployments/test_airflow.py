"""The DAG under real Airflow, in an environment of its own."""

import json
import sys
from datetime import datetime, timedelta, timezone

import duckdb
import pandas as pd
import pytest

from tests.deployments.processes import OUTFOLD, ROOT, delta, run, write_job

pytestmark = pytest.mark.slow

# Runs the command, and the first time reports a failure although the work is done.
FAILS_ONCE = (
    '#!/bin/sh\necho "$1" >> {0}/calls\n{1} "$@" || exit 1\n[ -e {0}/failed ] || {{ touch {0}/failed; exit 1; }}\n'
)


# `airflow dags test` always makes up a logical date, so a run without one is started from Python.
RUN_WITH_NO_DATE = """
import json, runpy, sys
dag = runpy.run_path(sys.argv[1])["outfold_daily"]()
assert {task.pool for task in dag.tasks} == {"outfold"}
ended = dag.test(logical_date=None, run_conf=json.loads(sys.argv[2]))
assert (ended.logical_date, ended.state) == (None, "success")
"""


def test_an_old_day_is_retried_and_not_promoted_and_a_run_with_no_date_goes_live(tmp_path):
    now = datetime.now(timezone.utc)
    today = pd.Timestamp(now).floor("D")
    days = [(today - timedelta(days=ago)).date().isoformat() for ago in (1, 0)]
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d"}
    rows = write_job(
        tmp_path, scheme=scheme, monitor={"drift": None, "prior_shift": None}, history=f"{tmp_path}/history"
    )
    rows["t"] = (today - pd.to_timedelta(rows["id"] + 1, "h") * 3).dt.as_unit("us")
    rows.to_parquet(tmp_path / "rows.parquet")
    rows[:8].to_parquet(tmp_path / "batch.parquet")
    (command := tmp_path / "outfold").write_text(FAILS_ONCE.format(tmp_path, OUTFOLD))
    command.chmod(0o755)
    scripts, uv = tmp_path / "env/bin", [sys.executable, "-m", "uv", "--quiet"]
    run(*uv, "venv", "--python", sys.executable, tmp_path / "env")
    run(*uv, "pip", "install", "--python", tmp_path / "env", "apache-airflow-core==3.3.2", UV_SYSTEM_CERTS=1)

    variables = {
        "AIRFLOW_HOME": tmp_path / "airflow",
        "AIRFLOW__CORE__DAGS_FOLDER": ROOT / "conf",
        "AIRFLOW__CORE__LOAD_EXAMPLES": False,
        "OUTFOLD_COMMAND": command,
        "OUTFOLD_RETRY_SECONDS": 0,
        "OUTFOLD_ENGINE": "embedded",
    }

    def commands_called(*launch):
        (tmp_path / "calls").write_text("")
        params = {"job": "job.yml", "past_train": "past/{day}", "batch": "batch.parquet"}
        params["warehouse"] = "duckdb:///warehouse.db"
        run(*launch, json.dumps(params), cwd=tmp_path, **variables)
        return (tmp_path / "calls").read_text().split()

    run(scripts / "airflow", "db", "migrate", **variables)
    yesterday = [scripts / "airflow", "dags", "test", "outfold_daily", (now - timedelta(days=1)).isoformat(), "-c"]
    assert commands_called(*yesterday) == ["sync", "sync", "audit", "monitor", "promote"]
    assert not (tmp_path / "train").exists()  # an old day has a training table of its own
    undated = [scripts / "python", "-c", RUN_WITH_NO_DATE, ROOT / "conf/airflow_dag.py"]
    assert commands_called(*undated) == ["sync", "audit", "monitor", "promote", "publish"]

    rates = delta(tmp_path / "rates")
    assert rates.query("kind == 'current'")["version"].tolist() == [days[1]]
    assert rates.query("kind == 'prior'").set_index("version")["n"].to_dict() == {days[0]: 192, days[1]: 200}
    assert set(delta(tmp_path / "history")["version"]) == {days[0]}  # which served the batch
    published = duckdb.connect(tmp_path / "warehouse.db").sql("SELECT DISTINCT version FROM outfold_rates_current")
    assert published.fetchall() == [(days[1],)]
