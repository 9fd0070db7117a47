"""An Airflow 3 DAG: each day's rates are built at the day's end, audited, monitored, and only then promoted.

It calls the `outfold` command, so Airflow's own environment needs neither Spark nor outfold.
"""

import os
import shlex
import subprocess
from datetime import datetime, timedelta, timezone
from typing import Any

from airflow.sdk import Param, dag, get_current_context, task
from airflow.timetables.interval import CronDataIntervalTimetable

# For a cluster: "spark-submit --master ... /opt/outfold/jobs/submit.py"
COMMAND = shlex.split(os.environ.get("OUTFOLD_COMMAND", "outfold"))
RETRY_SECONDS = int(os.environ.get("OUTFOLD_RETRY_SECONDS", "300"))

PARAMS = {
    "job": Param("conf/flights_as_of.yml", type="string", description="a job file with the as_of scheme"),
    "mode": Param("fit", enum=["fit", "update"], description="refit on all rows, or add the day's batch"),
    "train": Param("out/flights/daily_train/{day}", type="string", description="where each day's training table goes"),
    "batch": Param("out/flights/december", type="string", description="the day's rows; {day} is the date of the cut"),
}


def outfold(command: str, **locations: str) -> None:
    """The version is named after the cut, so a retry finds its own work and changes nothing."""
    context: Any = get_current_context()
    params, cut = context["params"], context["data_interval_end"]
    day = cut.date().isoformat()
    named = [f"--{flag}={params[key].replace('{day}', day)}" for flag, key in locations.items()]
    as_of = [f"--as-of={cut.isoformat()}"] * (command != "promote")
    subprocess.run([*COMMAND, command, params["job"], f"--version={day}", *as_of, *named], check=True)


@dag(
    # Airflow 3's default timetable has no data interval: its end would be the moment of the trigger.
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2013, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,
    params=PARAMS,
    default_args={"retries": 2, "retry_delay": timedelta(seconds=RETRY_SECONDS)},
)
def outfold_daily() -> None:
    @task
    def build(params: Any = None) -> None:
        outfold(params["mode"], **({"train": "train"} if params["mode"] == "fit" else {"input": "batch"}))

    @task(retries=0)
    def audit(params: Any = None) -> None:
        if params["mode"] == "fit":  # an update writes no training table
            outfold("audit", train="train")

    @task(retries=0)
    def monitor(params: Any = None) -> None:
        outfold("monitor", input="batch", **({"train": "train"} if params["mode"] == "fit" else {}))

    @task.short_circuit
    def is_latest(dag_run: Any = None, data_interval_end: Any = None) -> bool:
        """A backfill, or a rerun of an old day, leaves its version in the table and does not go live."""
        return dag_run.run_type != "backfill" and datetime.now(timezone.utc) - data_interval_end < timedelta(days=1)

    @task
    def promote() -> None:
        outfold("promote")

    build() >> audit() >> monitor() >> is_latest() >> promote()


outfold_daily()
