"""The export and `Lookup`, in plain Python. The files of format 1 were written by the first release."""

import io
import json
import pickle
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from outfold import Lookup, OutfoldError, Spec
from outfold.serving import export_file
from outfold.serving.header import Header

FIRST_EXPORT = Path(__file__).parents[1] / "format_1_export.parquet"
FIRST_PICKLE = Path(__file__).parents[1] / "format_1_lookup.pickle"
ROWS = [{"shop": "a|b", "state": "NY"}, {"shop": "new", "state": "NY"}, {"shop": None, "state": "TX"}]
EXPECTED = [
    {"shop_te": 0.75, "shop_n": 1, "local_te": 0.75, "local_n": 1},
    {"shop_te": 0.5, "shop_n": 0, "local_te": 0.5, "local_n": 0},
    {"shop_te": 0.5, "shop_n": 0, "local_te": 0.5, "local_n": 0},
]


def facts_of(path):
    return json.loads(pq.read_schema(path).metadata[b"outfold"])


@pytest.fixture
def export(tmp_path):
    """The first release's rates, as this one exports them, in two pieces."""
    header, version, levels = export_file.read(FIRST_EXPORT)
    export_file.write(tmp_path / "rates.parquet", header, version, [levels[:2], levels[2:]])
    return tmp_path / "rates.parquet"


def assert_serves(lookup):
    assert (lookup.version, lookup.spec.scheme.window) == ("march", "30d")
    assert [lookup.encode(row) for row in ROWS] == EXPECTED
    assert lookup.apply(pa.RecordBatch.from_pylist(ROWS)).to_pylist() == [*map(dict.__or__, ROWS, EXPECTED)]


def test_the_first_releases_export_and_pickle_still_serve():
    assert_serves(Lookup(FIRST_EXPORT))
    assert_serves(unpickled := pickle.loads(FIRST_PICKLE.read_bytes()))
    assert_serves(pickle.loads(pickle.dumps(unpickled)))


def test_an_export_opens_from_a_path_a_uri_an_open_file_and_a_pickle(export):
    for source in (export, export.as_uri(), io.BytesIO(export.read_bytes())):
        assert_serves(Lookup(source))
    pickled = pickle.dumps(Lookup(export))
    assert_serves(pickle.loads(pickled))
    assert b"outfold.spec" not in pickled  # it holds the spec as plain values


def header_of(facts):
    return Header.read(facts["spec"], facts)


def test_an_export_holds_the_header_whole_and_every_key_of_the_spec(export):
    first, now = facts_of(FIRST_EXPORT), facts_of(export)
    assert (now["format"], now["version"]) == (3, first["version"])
    assert header_of(now["header"]) == replace(header_of(first["header"]), has_every_id=True)
    stored = now["header"]["spec"]
    assert stored.keys() == Spec.model_fields.keys()
    assert (stored["outputs"], stored["scheme"]["refresh"]) == (["te", "n"], "0s")
    assert Spec(**stored) == Lookup(FIRST_EXPORT).spec
    assert pq.read_table(export).equals(pq.read_table(FIRST_EXPORT))


def test_a_flipped_bit_is_refused_or_changes_no_number(export):
    whole, refused = export.read_bytes(), 0
    for at in range(0, len(whole), 3):
        flipped = bytearray(whole)
        flipped[at] ^= 1 << at % 8
        try:
            lookup = Lookup(io.BytesIO(flipped))
        except OutfoldError:
            refused += 1
        else:
            assert [lookup.encode(row) for row in ROWS] == EXPECTED
            assert lookup.encode({"shop": "c", "state": "NY"}) == EXPECTED[0] | {"shop_te": 0.25, "local_te": 0.25}
    assert refused > 100


def test_missing_or_repeated_rows_are_refused_with_or_without_a_checksum(export, tmp_path):
    for whole in map(pq.read_table, (export, FIRST_EXPORT)):
        for rows in (whole[:2], whole[:0], pa.concat_tables([whole, whole[:1]])):
            pq.write_table(rows, tmp_path / "damaged.parquet")
            with pytest.raises(OutfoldError, match="is damaged"):
                Lookup(tmp_path / "damaged.parquet")
        pq.write_table(whole, tmp_path / "saved_again.parquet", row_group_size=2)
        assert_serves(Lookup(tmp_path / "saved_again.parquet"))


def test_the_first_releases_export_of_a_version_with_a_forgotten_level_opens(tmp_path):
    """That release left the header's counts as they were."""
    kept = pq.read_table(FIRST_EXPORT).take([0, 1, 3])
    pq.write_table(kept, tmp_path / "rates.parquet", compression="zstd")
    assert_serves(Lookup(tmp_path / "rates.parquet"))


def test_a_later_releases_keys_are_ignored_unless_serving_needs_them():
    stored = facts_of(FIRST_EXPORT)["header"]
    spec = stored["spec"]
    later = spec | {"decay": "7d", "scheme": spec["scheme"] | {"gap": "1d"}}
    header = header_of(stored | {"spec": later, "later": "x"})
    assert header.spec == header_of(stored).spec
    with pytest.raises(OutfoldError, match=r"'decay' and 'scheme\.gap'.*Upgrade"):
        header.refuse_unknown_keys()
    for change, named in [
        ({"needs": ["hashing"]}, "hashing"),
        ({"spec": spec | {"outputs": ["te", "median"]}}, "median"),
        ({"spec": spec | {"features": [spec["features"][0] | {"stem": 4}]}}, "stem"),
        ({"spec": spec | {"scheme": {"kind": "blocks"}}}, "blocks"),
    ]:
        with pytest.raises(OutfoldError, match=f"{named}.*Upgrade"):
            header_of(stored | change)


def test_all_missing_columns_are_named_at_once():
    lookup = Lookup(FIRST_EXPORT)
    for batch in (pd.DataFrame({"Shop": ["c"]}), pd.DataFrame([["c", "NY"]]), pa.table({"x": [1]}), pd.DataFrame()):
        with pytest.raises(OutfoldError, match="'shop' and 'state', which are missing"):
            lookup.apply(batch)
    with pytest.raises(OutfoldError, match="'shop' and 'state', which are missing"):
        lookup.encode({0: "c"})
    with pytest.raises(OutfoldError, match="more than one column named 'shop'"):
        lookup.apply(pd.DataFrame([["c", "c", "NY"]], columns=["shop", "shop", "state"]))
    with pytest.raises(OutfoldError, match="a list is no row"):
        lookup.encode(["c", "NY"])


def test_integer_column_labels_and_mixed_categories_work(tmp_path):
    stored = facts_of(FIRST_EXPORT)["header"]
    spec = stored["spec"] | {"features": [{"name": "house", "columns": ["0"]}], "outputs": ["te"]}
    header = header_of(stored | {"spec": spec, "kinds": {"0": "text"}, "sizes": [[2, 5]]})
    levels = [{"feature": "house", "depth": 0, "level": level, "te": te} for level, te in [("12", 0.9), ("12b", 0.1)]]
    export_file.write(tmp_path / "rates", header, None, [pa.Table.from_pylist(levels, export_file.schema_of(header))])
    lookup, batch = Lookup(tmp_path / "rates"), pd.DataFrame({0: pd.Categorical([12, "12b", None, 13]), 1: 0})
    assert lookup.apply(batch)["house_te"].tolist() == [0.9, 0.1, 0.5, 0.5]
    assert lookup.encode(batch.iloc[0]) == {"house_te": 0.9}
    assert lookup.apply(batch[:0]).columns.tolist() == [0, 1, "house_te"]
