"""What was stored without `outputs` has `te` and `n`, and without `refresh` has rates that move with every event."""

import json
import pickle
import shutil
from pathlib import Path

import pyarrow as pa

from outfold import Lookup, Spec, fit, load
from outfold.pipeline import OutfoldEncoder
from outfold.serving.stored_spec import read_spec
from tests.frames import column, day, frame

STORED = Path(__file__).parents[1]
TIMED = {"kind": "as_of", "time": "t", "delay": "1d"}
WITHOUT_DEFAULTS = {"target": "y", "task": "binary", "features": [{"name": "k", "columns": ["k"]}], "scheme": TIMED}
AS_IT_WAS_MEANT = {"outputs": ["te", "n"], "scheme": TIMED | {"refresh": "0s"}}


def test_every_key_is_stored_and_read_back():
    spec = Spec(target="y", task="binary", features="k", scheme=TIMED | {"refresh": "1d"})
    stored = json.loads(json.dumps(spec.stored()))
    assert (stored.keys(), stored["outputs"]) == (Spec.model_fields.keys(), ["te", "freq"])
    assert stored["scheme"].keys() == type(spec.scheme).model_fields.keys()
    assert read_spec(stored) == (spec, ())


def test_exports_and_pickled_lookups_keep_their_meaning():
    def lookups(format):
        pickled = pickle.loads((STORED / f"format_{format}_lookup.pickle").read_bytes())
        return Lookup(STORED / f"format_{format}_export.parquet"), pickled

    assert [each.spec.scheme.refresh for each in lookups(1)] == ["0s", "0s"]
    for lookup in lookups(2):
        assert lookup.spec.outputs == ("te", "n")
        assert "k_y_n_3d" in lookup.encode({"k": "new"})


def test_tables_keep_their_meaning(tmp_path):
    first, second = (shutil.copytree(STORED / name, tmp_path / name) for name in ("format_1", "format_2"))
    assert load(first).spec.scheme.refresh == "0s"
    assert "k_y_n_3d" in load(second).apply(pa.table({"k": ["new"]})).column_names


def test_pickled_specs_keep_their_meaning_and_gain_the_later_keys():
    plain, split = pickle.loads(Path(__file__).with_name("specs_of_0_1.pickle").read_bytes())
    assert plain == Spec(**WITHOUT_DEFAULTS | AS_IT_WAS_MEANT)
    assert split == Spec(
        targets=["y", {"target": "z", "delay": "2d"}],
        task="binary",
        features=["k", {"column": "x", "bins": 4}],
        scheme=TIMED | {"window": ["7d", "all"], "refresh": "0s"},
        outputs=["te", "n"],
    )
    assert pickle.loads(pickle.dumps(split)) == split


def test_a_pipeline_stage_keeps_its_meaning_unfitted_and_fitted(spark):
    df = frame(spark, "k string, t timestamp, y int", [("a", day(0, 1), 1), ("a", day(1, 2), 0), ("a", day(2, 3), 1)])
    encoder = OutfoldEncoder()
    encoder.set(encoder.spec, json.dumps(WITHOUT_DEFAULTS))  # as loading a saved stage does
    model = encoder.fit(df)
    assert column(model.transform(df), "k_n", by="t") == [0, 1, 2]
    assert model.rates.spec == fit(df, Spec(**WITHOUT_DEFAULTS | AS_IT_WAS_MEANT)).rates.spec
