"""What 95e4616 stored opens whole, serves the numbers that it served, and updates to equal a fit."""

import json
import pickle
import shutil

import pandas as pd
import pyarrow as pa
import pytest

import outfold
from outfold import Lookup, OutfoldError, RateTable, Spec, fit, update
from tests.formats.written_by_95e4616 import ASKED, FOLDER, ROWS, TABLES, day
from tests.frames import assert_close, on_engines, sent

SERVED = json.loads((FOLDER / "served.json").read_text())


def encoded(rates):
    return [*map(rates.lookup().encode, ASKED)]


@pytest.mark.parametrize("name", TABLES)
def test_each_version_serves_what_it_served(name):
    assert RateTable.timeline(FOLDER / name) == [*SERVED[name]]
    for version, served in SERVED[name].items():
        assert encoded(outfold.load(FOLDER / name, version)) == served


@on_engines(TABLES, on_spark=["late"])
def test_an_update_builds_on_its_segments_and_equals_a_fit(engine, tmp_path, name):
    location, spec = shutil.copytree(FOLDER / name, tmp_path / name), Spec(**TABLES[name])
    cut = day(8) if "scheme" in TABLES[name] else None
    rows, batch = ROWS[:32], ROWS[24:32]
    if name == "late":
        corrected = ROWS[22] | {"y": 1, "known": day(7, 1)}
        rows, batch = [*rows[:22], corrected, *rows[23:]], [*batch, corrected]
    earlier = RateTable.load(engine, location)
    update(earlier, sent(engine, pa.Table.from_pylist(batch)), as_of=cut).save(location, "8", promote=True)

    updated = RateTable.load(engine, location)
    assert_close(encoded(updated), encoded(fit(pa.Table.from_pylist(rows), spec, as_of=cut).rates))
    assert updated.held_rates().base.segments[:-1] == earlier.held_rates().base.segments


def test_its_ids_are_known_again():
    with pytest.raises(OutfoldError, match="overlaps"):
        update(outfold.load(FOLDER / "lists"), pa.Table.from_pylist(ROWS[23:30]))


def test_its_export_and_its_pickles_serve():
    for lookup in (Lookup(FOLDER / "export.parquet"), pickle.loads((FOLDER / "lookup.pickle").read_bytes())):
        assert [*map(lookup.encode, ASKED)] == SERVED["lists"]["6"]
    encoder = pickle.loads((FOLDER / "encoder.pickle").read_bytes())
    assert pd.DataFrame(encoder.transform(pd.DataFrame(ASKED)[["k"]])).to_numpy().tolist() == SERVED["encoder"]
