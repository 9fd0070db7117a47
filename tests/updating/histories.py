"""Seeded random specs that can be updated, each with a table that changes from night to night."""

import random
from datetime import timedelta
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


class History:
    """A table that changes in every way that `update` is to follow. It applies the rule itself, and plainly."""

    def __init__(self, spec, seed):
        self.spec, self._rng, self._is_open = spec, random.Random(seed), keeps_open_rows(Plan.of(spec))
        rows = with_lists(rows_with_more_labels(seed, 200), seed)
        self._labelled = [row for row in rows if all(row[name] is not None for name in LABELS[:-1])]
        self._day, self._commit, self._ids, self._sent = 4, 0, iter(range(10**6)), []
        self.rows = {row["id"]: row for row in (self._new_row(self._rng.randrange(4)) for _ in range(40))}

    @property
    def table(self):
        return arrow([*self.rows.values()])

    @property
    def cut(self):
        return day(self._day) if self.spec.scheme.has_cut else None

    def step(self):
        """Changes the table, and returns the batch that says so."""
        kinds = [self._append, self._change, self._change]
        if self._is_open:
            kinds += [self._send_again, self._feed, self._rerun]
        self._day += self._rng.randrange(2)
        return self._rng.choice(kinds)()

    def _new_row(self, on_day):
        row = self._rng.choice(self._labelled) | {"id": next(self._ids), "t": day(on_day, self._rng.choice([0, 3, 17]))}
        return row | self._new_labels(row)

    def _new_labels(self, row):
        """No two label times are equal. Only a label that counts after a delay may lack one."""
        rng, other = self._rng, self._rng.choice(self._labelled)
        if rng.random() < 0.3:
            return NO_LABELS
        known = row["t"] + timedelta(hours=rng.uniform(0, 90))
        if getattr(self.spec.scheme, "delay", None) and rng.random() < 0.3:
            known = None
        return {name: other[name] for name in LABELS} | {"clicks": min(other["clicks"], row["shown"]), "known": known}

    def _corrected(self, row):
        other = self._rng.choice(self._labelled)
        names = self._rng.sample(["k", "j", "state", "who", "w", "tags", "genres", "note"], 3)
        return row | {name: other[name] for name in names}

    def _some(self):
        return self._rng.sample([*self.rows.values()], 6)

    def _take(self, rows):
        for row in rows:
            held = self.rows.get(row["id"], row)
            keeps_labels = _precedence(held) > _precedence(row)
            self.rows[row["id"]] = row | {name: held[name] for name in LABELS if keeps_labels}

    def _append(self):
        """The day's rows, some of a day that was missed, one that lies past the cut, and one that stands twice."""
        rows = [self._new_row(self._day + offset) for offset in (-3, -2, -1, -1, -1, -1, 0)]
        self._take(rows)
        self._sent.append(rows)
        return arrow(rows + rows[:1] if self.spec.id else rows)

    def _send_again(self):
        """With other values, and labels that are later, earlier or null. One row comes with two labels."""
        rows = [self._corrected(row) | self._new_labels(row) for row in self._some()]
        second = rows[0] | self._new_labels(rows[0])
        if _precedence(second) != _precedence(rows[0]):
            rows.append(second)
        self._take(rows)
        return arrow(rows[::-1])

    def _feed(self):
        rows = [row | self._new_labels(row) for row in self._some()]
        self._take(rows)
        return arrow(rows).select(["id", *LABELS])

    def _rerun(self):
        """Of an earlier batch whose rows have kept their times. Its labels that have no time are left out."""
        rows = self._rng.choice(self._sent) if self._sent else []
        rows = [
            row for row in rows if self.rows.get(row["id"], row)["t"] == row["t"] and (row["known"] or not row["y"])
        ]
        rows = [row if row["known"] else row | NO_LABELS for row in rows]
        self._take(rows)
        return arrow(rows)

    def _change(self):
        """Two commits of a change feed, in any order."""
        changes = []
        for _ in range(2):
            self._commit += 1
            deleted, overwritten, moved, *updated = self._some()
            new = self._new_row(self._day - 1)
            of_commit = [(deleted, "delete"), (new, "insert"), (overwritten, "delete")]
            of_commit.append((self._corrected(overwritten) | NO_LABELS, "insert"))
            earlier = moved | {"t": moved["t"] - timedelta(hours=30)}
            for old, now in [
                (moved, earlier),
                *((row, self._corrected(row) | self._new_labels(row)) for row in updated),
            ]:
                of_commit += [(old, "update_preimage"), (now, "update_postimage")]
            for row, change in of_commit:
                if change in ("insert", "update_postimage"):
                    self.rows[row["id"]] = row
                else:
                    del self.rows[row["id"]]
                changes.append(row | {"_change_type": change, "_commit_version": self._commit})
        self._rng.shuffle(changes)
        schema = SCHEMA.append(pa.field("_change_type", pa.string())).append(pa.field("_commit_version", pa.int64()))
        return pa.Table.from_pylist(changes, schema)


def _precedence(row):
    return row["y"] is not None, row["known"] or day(-999)


def sorted_levels(rates):
    levels = [{name: value for name, value in row.items() if value is not None or name in KEY} for row in _rows(rates)]
    return sorted(levels, key=lambda row: [repr(row[name]) for name in KEY])


def _rows(rates):
    return rates.levels_as("arrow").to_pylist()
