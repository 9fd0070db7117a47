"""The DAG under real Airflow, in an environment of its own. Its commands share one Connect server, for speed."""

import json
import sys
from datetime import datetime, timedelta, timezone

import pandas as pd
import pytest

from tests.deployments.processes import OUTFOLD, ROOT, connect_server, delta, run, write_job

pytestmark = pytest.mark.slow

# Runs the command, and the first time reports a failure although the work is done.
FAILS_ONCE = (
    '#!/bin/sh\necho "$1" >> {0}/calls\n{1} "$@" || exit 1\n[ -e {0}/failed ] || {{ touch {0}/failed; exit 1; }}\n'
)


def test_a_retry_repeats_no_work_and_a_backfill_does_not_go_live(tmp_path):
    now = datetime.now(timezone.utc)
    today = pd.Timestamp(now).floor("D")
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d"}
    rows = write_job(
        tmp_path, scheme=scheme, monitor={"drift": None, "prior_shift": None}, history=f"{tmp_path}/history"
    )
    rows["t"] = (today - pd.to_timedelta(rows["id"] + 1, "h") * 3).dt.as_unit("us")
    rows[8:].to_parquet(tmp_path / "rows.parquet")
    rows[:8].to_parquet(tmp_path / "batch.parquet")
    (command := tmp_path / "outfold").write_text(FAILS_ONCE.format(tmp_path, OUTFOLD))
    command.chmod(0o755)
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--python",
        tmp_path / "env",
        "apache-airflow-core==3.3.2",
        UV_SYSTEM_CERTS=1,
    )

    with connect_server(tmp_path) as port:
        variables = {
            "AIRFLOW_HOME": tmp_path / "airflow",
            "AIRFLOW__CORE__DAGS_FOLDER": ROOT / "conf",
            "AIRFLOW__CORE__LOAD_EXAMPLES": False,
            "OUTFOLD_COMMAND": command,
            "OUTFOLD_RETRY_SECONDS": 0,
            "SPARK_REMOTE": f"sc://127.0.0.1:{port}",
        }

        def dag_run(days_ago, mode):
            """Returns the commands that it called, and the current version."""
            (tmp_path / "calls").write_text("")
            params = {"job": "job.yml", "mode": mode, "train": "train/{day}", "batch": "batch.parquet"}
            when = (now - timedelta(days=days_ago)).isoformat()
            run(
                tmp_path / "env/bin/airflow",
                "dags",
                "test",
                "outfold_daily",
                when,
                "-c",
                json.dumps(params),
                cwd=tmp_path,
                **variables,
            )
            return (tmp_path / "calls").read_text().split(), *delta(tmp_path / "rates").query("kind == 'current'")[
                "version"
            ]

        def day(days_ago):
            return (today - timedelta(days=days_ago)).date().isoformat()

        run(tmp_path / "env/bin/airflow", "db", "migrate", **variables)
        assert dag_run(1, "fit") == (["fit", "fit", "audit", "monitor"], day(1))  # the first version is always current
        assert dag_run(0, "update") == (["update", "monitor", "promote"], day(0))
        assert dag_run(9, "fit") == (["fit", "audit", "monitor"], day(0))

    assert delta(tmp_path / "rates").query("kind == 'prior'").set_index("version")["n"].to_dict() == {
        day(1): 192,
        day(0): 200,
        day(9): 128,
    }
    assert {*delta(tmp_path / "history")["version"]} == {day(0), day(1), day(9)}
