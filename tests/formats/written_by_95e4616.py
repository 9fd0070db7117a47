"""The rows and specs from which 95e4616 wrote the fixtures in `95e4616/`. Neither may change."""

from datetime import datetime, timedelta, timezone
from pathlib import Path

FOLDER = Path(__file__).with_name("95e4616")


def day(days, hours=0):
    return datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(days=days, hours=hours)


ROWS = [
    {
        "id": number,
        "k": "aabc"[number % 4],
        "tags": ["x,y", "y", "", "z,x,w", None][number % 5],
        "t": day(number // 4, number % 3),
        "y": int(number % 3 == 0),
        "known": day(number // 4, 30) if number % 3 == 0 else None,
    }
    for number in range(40)
]
ASKED = [{"k": "a", "tags": "x,w"}, {"k": "b", "tags": "y,new"}, {"k": "new", "tags": None}]
_PLAIN = {"target": "y", "task": "binary", "id": "id", "smoothing": 2}
_DAILY = {"kind": "as_of", "time": "t", "delay": "1d", "refresh": "1d"}

# Each table has the version `4` of the first 16 rows, and its update `6`, the current one, with rows 16 to 23.
# In `late`, row 12 had no label at first, and the update `7`, which is current there, brought it in a feed.
TABLES = {
    "lists": _PLAIN | {"features": ["k", {"column": "tags", "split": ","}]},
    "activity": _PLAIN
    | {"features": ["k"], "outputs": ["te", "count", "since_last", "since_first", "last_2"], "scheme": _DAILY},
    "late": _PLAIN | {"features": ["k"], "scheme": _DAILY | {"label_time": "known", "provisional": 0, "window": "5d"}},
}
# `export.parquet` and `lookup.pickle` are the current version of `lists`. `encoder.pickle` is an `OutfoldEncoder` that
# was fitted on the columns `k` and `y` of all the rows. `served.json` has what that release gave for `ASKED`.
