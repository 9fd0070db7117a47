"""What a release wrote in format 2 still opens: two versions that share a segment, an export and a `Lookup`."""

import pickle
import shutil
from pathlib import Path

from outfold import Lookup, RateTable, update
from outfold.sessions import EMBEDDED
from tests.frames import assert_close, day, frame, table
from tests.oracle import WholeOracle

STORED = Path(__file__).parents[1]
SPEC = {
    "task": "binary",
    "id": "id",
    "targets": [{"target": "y"}, {"target": "disputed", "delay": "2d"}],
    "features": [{"column": "k", "window": ["3d"], "half_life": ["2d"]}],
    "scheme": {"kind": "as_of", "time": "t", "delay": "1d", "refresh": "1d"},
    "smoothing": 2,
    "outputs": ["te", "n"],  # the default at the time, which was not stored
}
SCHEMA = "id int, k string, t timestamp, y int, disputed int"
ROWS = [
    {"id": at, "k": "aab"[at % 3], "t": day(at // 2), "y": int(at % 4 == 0), "disputed": int(at % 5 == 0)}
    for at in range(20)
]
ASKED = [{"k": "a"}, {"k": "b"}, {"k": "new"}]


def expected(cut):
    return WholeOracle(ROWS, SPEC).serve(ASKED, day(cut))


def test_an_export_and_a_pickled_lookup_serve():
    pickled = pickle.loads((STORED / "format_2_lookup.pickle").read_bytes())
    for lookup in (Lookup(STORED / "format_2_export.parquet"), pickled):
        assert_close([*map(lookup.encode, ASKED)], expected(8))


def test_a_table_serves_and_updates(tmp_path):
    stored = shutil.copytree(STORED / "format_2", tmp_path / "rates")
    asked = frame(EMBEDDED, "id int, k string", [(at, row["k"]) for at, row in enumerate(ASKED)])
    assert_close(table(RateTable.load(stored, "sixth").apply(asked)), expected(6))
    batch = frame(EMBEDDED, SCHEMA, ROWS[16:])
    assert_close(table(update(RateTable.load(stored), batch, as_of=day(10)).apply(asked)), expected(10))
