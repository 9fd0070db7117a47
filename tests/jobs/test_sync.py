"""`outfold sync`. What it guarantees is tested on the Python call, which it shares."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

import outfold

SCHEME = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d", "window": "3d"}
JOB = {"input": "input", "train": "train", "rates": "rates", "target": "y", "task": "binary", "id": "id"}
JOB |= {"features": ["shop"], "smoothing": 2, "scheme": SCHEME}


def day(number):
    ids = range(10 * number, 10 * number + 10)
    labels = [int(row % 3 == 0) for row in ids]
    columns = {"id": ids, "shop": ["a", "b"] * 5, "y": labels, "note": [f"row {row}" for row in ids]}
    return pd.DataFrame(columns).assign(t=pd.Timestamp(f"2026-03-0{number} 12:00", tz="UTC").as_unit("us"))


@pytest.fixture
def job(command):
    Path("job.yml").write_text(json.dumps(JOB))
    rows = pd.concat(map(day, range(1, 5)), ignore_index=True)
    write_deltalake("input", rows, configuration={"delta.enableChangeDataFeed": "true"})
    return command


def rows_of(place):
    return DeltaTable(place).to_pandas().sort_values("id", ignore_index=True)


def levels_of(place, version=None):
    rates = outfold.RateTable.load(outfold.sessions.EMBEDDED, place, version)
    return rates.levels_as("pandas").sort_values("level", ignore_index=True)[["level", "n", "sum", "te"]]


@pytest.mark.slow
def test_a_night_of_changes_gives_what_a_fit_would(engine, job, monkeypatch):
    monkeypatch.setattr("outfold.syncing.FEWEST_FOLLOWED", 0)
    assert "because this is the first sync" in job("sync job.yml --as-of 2026-03-05 --promote")
    write_deltalake("input", day(5), mode="append")
    DeltaTable("input").update(new_values={"y": 1}, predicate="id = 43")
    DeltaTable("input").delete("id IN (40, 41)")
    printed = job("sync job.yml --as-of 2026-03-06 --promote")
    assert "Rows: 48; 10 added, 1 changed, 2 deleted" in printed
    assert ("Followed the input's changes" in printed) == (engine is not outfold.sessions.EMBEDDED)

    job("fit job.yml --as-of 2026-03-06 --train refit --rates refit_rates --engine embedded")
    pd.testing.assert_frame_equal(rows_of("train"), rows_of("refit"))
    pd.testing.assert_frame_equal(levels_of("rates"), levels_of("refit_rates"))
    assert "All checks passed" in job("audit job.yml --engine embedded")


def test_files_are_followed_by_a_refit_and_a_rerun_replaces_its_own_version(job):
    Path("days").mkdir()
    for number in (1, 2):
        day(number).to_csv(f"days/{number}.csv", index=False)
        job("sync job.yml --input days --train train.parquet --as-of 2026-03-03 --promote")
    assert pd.read_parquet("train.parquet")["note"].tolist() == [f"row {row}" for row in range(10, 30)]
    assert levels_of("rates")["n"].tolist() == [10, 10]


def test_a_range_of_past_days_gets_its_versions_and_leaves_today_alone(job):
    job("sync job.yml --as-of 2026-03-05 --promote")
    before = DeltaTable("train").version()
    job("sync job.yml --from 2026-03-02 --as-of 2026-03-04 --backfill")
    standings = re.findall(r"(current|on the timeline) +2026-03-0(\d)T", job("show job.yml"))
    assert sorted(standings) == [("current", "5"), *(("on the timeline", number) for number in "234")]
    assert [levels_of("rates", f"2026-03-0{number}T00:00:00Z")["n"].sum() for number in "234"] == [10, 20, 30]
    assert DeltaTable("train").version() == before


def test_update_takes_a_change_feed_and_passes_over_a_day_only_if_told_to(job):
    job("fit job.yml --as-of 2026-03-05")
    day(4)[:2].assign(_change_type="delete").to_csv("feed.csv", index=False)
    assert "2 deleted" in job("update job.yml --input feed.csv --as-of 2026-03-05 --version less --promote")
    assert levels_of("rates")["n"].tolist() == [14, 14]

    write_deltalake("input", pd.concat(map(day, range(5, 8)), ignore_index=True), mode="append")
    job("fit job.yml --as-of 2026-03-08 --promote")
    day(9).to_parquet("later.parquet")
    assert "gaps" in job("update job.yml --input later.parquet --as-of 2026-03-10", 1)
    assert "10 added" in job("update job.yml --input later.parquet --as-of 2026-03-10 --allow-gaps")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--from 2026-03-02 --as-of 2026-03-04", "with --backfill"),
        ("--from 2026-03-02 --backfill", "last day in --as-of"),
        ("--from 2026-03-02 --as-of 2026-03-04 --backfill --version one", "nor --version"),
        ("--from 2026-03-05 --as-of 2026-03-04 --backfill", "is after"),
        ("--train input/inside", "overlap"),
    ],
)
def test_a_slip_is_refused_before_anything_is_written(job, flags, words):
    assert words in job(f"sync job.yml {flags}", 1)
    assert sorted(path.name for path in Path().iterdir()) == ["input", "job.yml"]
