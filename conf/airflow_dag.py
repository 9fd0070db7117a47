"""An Airflow 3 DAG: each day the rates are synced, audited, monitored, and only then promoted and published.

It calls the `outfold` command, so Airflow's own environment needs neither Spark nor outfold.
Create its pool first, or no task is scheduled: airflow pools set outfold 1 "One outfold job at a time"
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
# A backfill ignores `max_active_runs`, and two drivers that write at once can lose a commit on S3.
POOL = os.environ.get("OUTFOLD_POOL", "outfold")

PARAMS = {
    "job": Param("conf/flights_as_of.yml", type="string", description="a job file with the as_of scheme"),
    "past_train": Param("out/flights/past_train/{day}", type="string", description="an old day's training table"),
    "batch": Param("out/flights/december", type="string", description="the day's rows; {day} is the date of the cut"),
    "warehouse": Param(None, type=["null", "string"], description="a URL to publish to, with no secret in it"),
    "table": Param("outfold_rates", type="string", description="the table in that warehouse"),
}


def cut_of(context: Any) -> datetime:
    """The end of the run's day. A run that was triggered with no logical date takes the last day that has ended."""
    if interval_end := context.get("data_interval_end"):
        return interval_end
    triggered = context["dag_run"].run_after.astimezone(timezone.utc)
    return triggered.replace(hour=0, minute=0, second=0, microsecond=0)


def is_latest(context: Any) -> bool:
    """A backfill, or a rerun of an old day, is not."""
    age = datetime.now(timezone.utc) - cut_of(context)
    return context["dag_run"].run_type != "backfill" and age < timedelta(days=1)


def outfold(command: str, *switches: str, **locations: str) -> None:
    """The version is named after the cut, so a retry finds its own work and changes nothing."""
    context: Any = get_current_context()
    params, cut = context["params"], cut_of(context)
    day = cut.date().isoformat()
    flags = [*switches]
    if command == "monitor":  # the day's own version has absorbed the batch, and would know every level
        flags.append("--served")
    elif command != "publish":
        flags.append(f"--version={day}")
    if command not in ("promote", "publish"):
        flags.append(f"--as-of={cut.isoformat()}")
    for flag, name in locations.items():
        flags.append(f"--{flag}={params[name].replace('{day}', day)}")
    subprocess.run([*COMMAND, command, params["job"], *flags], check=True)


@dag(
    # Airflow 3's default timetable has no data interval: its end would be the moment of the trigger.
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2013, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,
    params=PARAMS,
    default_args={"pool": POOL, "retries": 2, "retry_delay": timedelta(seconds=RETRY_SECONDS)},
)
def outfold_daily() -> None:
    @task(multiple_outputs=False)
    def sync() -> dict[str, str]:
        """The job's own training table is today's, so an old day gets another."""
        train = {} if is_latest(get_current_context()) else {"train": "past_train"}
        outfold("sync", **train)
        return train

    @task(retries=0)
    def audit(train: dict[str, str]) -> None:
        outfold("audit", **train)

    @task(retries=0)
    def monitor() -> None:
        outfold("monitor", input="batch")

    @task.short_circuit
    def promote() -> bool:
        """An old day only takes its place on the timeline, and nothing is published."""
        goes_live = is_latest(get_current_context())
        outfold("promote", *([] if goes_live else ["--backfill"]))
        return goes_live

    @task
    def publish(params: Any = None) -> None:
        if params["warehouse"]:
            outfold("publish", to="warehouse", table="table")

    audit(sync()) >> monitor() >> promote() >> publish()


outfold_daily()
