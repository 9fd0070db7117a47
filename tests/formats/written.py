"""The rows and specs from which bb38b22 wrote the fixtures in `bb38b22/`. Neither may change."""

from pathlib import Path

from tests.frames import day

FOLDER = Path(__file__).with_name("bb38b22")
SCHEMA = "id int, k string, who string, x double, t timestamp, y int, known timestamp, colour string"
ROWS = [
    {
        "id": at,
        "k": "aabc"[at % 4],
        "who": f"c{at % 5}",
        "x": at % 7 / 2,
        "t": day(at // 4, at % 3),
        "y": int(at % 3 == 0),
        "known": day(at // 4, 30) if at % 3 == 0 else None,
        "colour": ["red", "green", "blue"][at * at % 5 % 3],
    }
    for at in range(40)
]
ASKED = [{"k": "a", "x": 0.5}, {"k": "b", "x": 2.5}, {"k": "new", "x": None}]
_LATE = {"kind": "as_of", "time": "t", "delay": "1d", "label_time": "known"}
_PLAIN = {"target": "y", "task": "binary", "id": "id", "features": ["k"], "smoothing": 2}

# Each of these has the version `4` of the first 16 rows, in which row 12 had no label and row 13 another level. Its
# update `6` added rows 16 to 23 and brought row 13 again. The current one, `7`, added row 12's label from a feed.
LATE_LABELS = {
    "late": _PLAIN | {"scheme": _LATE | {"window": "5d"}},  # in format 1
    "entities": _PLAIN | {"entity": "who", "scheme": _LATE | {"window": ["3d", "all"], "shrink_to_longer": True}},
}
# `folds` has the version `first` of 30 rows. `folds.db` is that table as it was published to DuckDB, as `rates`.
FOLDS = {
    "id": "id",
    "targets": [{"target": "y", "task": "binary"}, {"target": "colour", "task": "multiclass"}],
    "features": ["k", {"column": "x", "bins": 3}],
    "smoothing": 2,
}
# `refused` has the current version `4`. Its version `6` has the opposite `positive`, and was refused promotion.
# Its version `2` was saved as a backfill.
REFUSED = _PLAIN | {"positive": 1, "scheme": {"kind": "as_of", "time": "t", "delay": "0s"}}
