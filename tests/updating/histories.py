"""Seeded random specs that can be updated, each with a table that changes from night to night."""

import random
from typing import NamedTuple

import pyarrow as pa

from outfold import Spec
from outfold.serving.entries import keeps_open_rows, why_unmergeable
from outfold.serving.levels import KEY
from outfold.spec.plan import Plan
from tests.frames import day, rows_with_more_labels
from tests.inprocess.drawn_specs import drawn_spec, with_lists

TIME = pa.timestamp("us", "UTC")
SCHEMA = pa.schema(
    dict.fromkeys(["k", "j", "state", "who", "colour", "genres", "note"], pa.string())
    | dict.fromkeys(["id", "f", "y", "shown", "clicks"], pa.int64())
    | {"w": pa.float64(), "cost": pa.float64(), "t": TIME, "known": TIME, "tags": pa.list_(pa.string())}
)
LABELS = ["y", "cost", "colour", "clicks", "known"]
NO_LABELS = dict.fromkeys(LABELS)


class Night(NamedTuple):
    batches: list[pa.Table]  # the first night has one, which is fitted
    table: pa.Table  # as it then stands
    cut: object


def mergeable_spec(seed):
    """Its classes are listed, since a batch may bring no new one."""
    rng = random.Random(seed)
    while True:
        keys = drawn_spec(rng.randrange(10**6), with_activity=rng.random() < 0.5)
        for target in keys.get("targets", [keys]):
            if target["task"] == "multiclass":
                target["classes"] = ["blue", "green", "red"]
        scheme = keys["scheme"]
        if "label_time" in scheme and "delay" in scheme and "provisional" not in repr(keys):
            scheme["absent_until_label_time"] = True
        if "label_time" not in scheme and rng.random() < 0.25:
            del keys["id"]
        if not why_unmergeable(Plan.of(Spec(**keys))) and ("id" in keys or scheme.get("kind") == "as_of"):
            return Spec(**keys)


def arrow(rows):
    return pa.Table.from_pylist(rows, SCHEMA)


def growing(spec, seed):
    """Each night brings its rows. With open rows it also brings late labels, as whole rows or as a feed."""
    rng, is_open = random.Random(seed), keeps_open_rows(Plan.of(spec))
    truth, before = [*with_lists(rows_with_more_labels(seed, 80), seed)], {}
    for cut in (day(5), day(8), day(12)):
        table = {}
        for row in truth:
            is_awaited = is_open and row["known"] and row["known"] >= cut
            if row["t"] < cut:
                table[row["id"]] = row | NO_LABELS if is_awaited else row
        changed = [row for row in table.values() if before.get(row["id"], row) != row]
        new = [row for row in table.values() if row["id"] not in before]
        batches = [arrow(new + changed)]
        if changed and rng.random() < 0.5:
            batches = [arrow(new), arrow(changed).select(["id", *LABELS])]
        yield Night(batches, arrow([*table.values()]), cut if spec.scheme.has_cut else None)
        before = table


def sorted_levels(rates):
    levels = [{name: value for name, value in row.items() if value is not None or name in KEY} for row in _rows(rates)]
    return sorted(levels, key=lambda row: [repr(row[name]) for name in KEY])


def _rows(rates):
    return rates.levels_as("arrow").to_pylist()
