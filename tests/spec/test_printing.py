"""A spec prints as the YAML that a user would write."""

import pytest

from outfold import Spec

WRITTEN = """\
target: fraud
task: binary
id: id
scheme: {kind: as_of, time: "paid at", delay: 7d, window: [7d, all], refresh: 1d}
outputs: [te, n]
features:
  - card
  - {column: shop, parent: town, smoothing: 2.5}
  - {columns: [card, amount], bins: {amount: [10.0]}}
  - {column: price, name: band, bins: 8}
  - {column: tags, split: "|"}"""


def read(text, folder):
    (folder / "spec.yml").write_text(text, encoding="utf-8")
    return Spec.from_yaml(folder / "spec.yml")


def test_it_prints_as_it_was_written(tmp_path):
    spec = read(WRITTEN, tmp_path)
    assert repr(spec) == str(spec) == WRITTEN


AS_OF = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"}


@pytest.mark.parametrize(
    "keys",
    [
        {"features": ["null", "true", "7", "1e3", "a: b", "#c", "é", "line\nbreak", "-", "no"], "positive": "1"},
        {"features": [{"columns": ["a b", "true"], "bins": {"a b": 4}, "split": {"true": ","}, "normalize": "true"}]},
        {"features": [{"column": "a", "parent": ["b", "c"], "bins": {"b": 4}}], "prior": 1e-7, "id": ["i", "j"]},
        {"features": [{"column": "a", "window": "7d"}, {"column": "b", "half_life": ["1d", "9d"]}], "scheme": AS_OF},
        {"target": None, "targets": ["y", {"target": "z", "task": "multiclass", "classes": [1, 2, 3]}]},
        {"features": [{"column": "a", "values": ["x"]}, {"column": "b", "values": {"x": ["mean"]}}]},
        {"scheme": "ordered", "smoothing": "auto", "prefix": "p"},
        {"scheme": {"folds": 3, "stratify": True}},
    ],
)
def test_what_it_prints_is_the_same_spec(keys, tmp_path):
    spec = Spec(**{"target": "y", "task": "binary", "features": "a"} | keys)
    assert read(str(spec), tmp_path) == spec
