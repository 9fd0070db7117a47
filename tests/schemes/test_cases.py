"""The worked cases in tests/cases: a spec, a table, and the values or the refusal that must come of it."""

from datetime import datetime
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from outfold import OutfoldError, Spec, fit
from tests.frames import frame, near, on_engines, table

FILES = sorted(Path(__file__).with_name("cases").glob("*.yml"))
CASES = {case["name"]: case for path in FILES for case in YAML(typ="safe").load(path)}


def rows_of(engine, part):
    parsers = {"timestamp": datetime.fromisoformat, "double": float}
    parse = [parsers.get(kind, lambda value: value) for kind in part["columns"].values()]
    rows = [
        [*(None if value is None else read(value) for read, value in zip(parse, row, strict=True)), place]
        for place, row in enumerate(part["rows"])
    ]
    return frame(engine, "".join(f"`{name}` {kind}, " for name, kind in part["columns"].items()) + "place int", rows)


def check(df, expected):
    rows = table(df, by="place")
    for name, values in expected.items():
        assert [row[name] for row in rows] == [*map(near, values)], name


@on_engines(CASES, on_spark=[*CASES][::3])
def test_case(engine, name):
    case = CASES[name]
    if "refusal_names" in case:
        with pytest.raises(OutfoldError) as refusal:
            fit(rows_of(engine, case["train"]), Spec(**case["spec"]))
        assert all(word in str(refusal.value) for word in case["refusal_names"])
        return
    fitted = fit(rows_of(engine, case["train"]), Spec(**case["spec"]))
    check(fitted.train, case["train"]["expect"])
    if "apply" in case:
        check(fitted.rates.apply(rows_of(engine, case["apply"])), case["apply"]["expect"])
