"""The definitions of what a level has been doing, and of lists, in slow and plain Python on top of `oracle.py`."""

import re
from statistics import fmean

from tests.oracle import Oracle, WholeOracle, listed, span

POOLS = {"mean": fmean, "min": min, "max": max, "sum": sum}


def items_of(value, split):
    if isinstance(value, str):
        pieces = re.findall(r"[a-zA-Z0-9\x80-\U0010ffff]+", value) if split == "words" else value.split(split)
        value = [piece.strip(" ") for piece in pieces]
    return sorted({*(value or ())} - {None, ""}) or [None]


def pooled(pool, values):
    values = [value for value in values if value is not None]
    return POOLS[pool](values) if values else None


class Among:
    """A row's list, which is equal to each of its items. So the row is in the level of each, and in the prior once."""

    def __init__(self, items):
        self.items = items

    def __eq__(self, item):
        return item in self.items


class ItemOracle(Oracle):
    """For one feature. A row is encoded as if its list were the one item under its key `item`."""

    def tiers(self, feature, row, rows):
        return super().tiers(feature, row | row.get("item", {}), rows)

    def error(self, feature, rows, m):
        lists = [name for name, value in rows[0].items() if isinstance(value, Among)] if rows else []
        if not lists:
            return super().error(feature, rows, m)
        (column,), error = lists, 0.0
        for label in self.classes:
            prior, done = self.prior(rows, label), set()
            for row in rows:
                for item in row[column].items:
                    unit, tiers = self.unit(row), self.tiers(feature, row | {column: item}, rows)
                    if (unit, item, tiers[-1][0]["id"]) not in done:
                        done.add((unit, item, tiers[-1][0]["id"]))
                        units = [self.units(tier, label) for tier in tiers]
                        w, y = units[-1][unit]
                        rest = [[each for name, each in tier.items() if name != unit] for tier in units]
                        error += w * (y - self.chain(rest, prior, m)) ** 2
        return error

    def earlier(self, row, cut):
        """The level's rows before the cut, labelled or not."""
        return self.tiers(self.features[0], row, [other for other in self.rows if other["t"] < cut])[-1]

    def has_label(self, row):
        return row["y"] is not None and ("trials" not in self.spec or row[self.spec["trials"]] > 0)

    def count(self, row, cut, only_pending):
        window, half_life = span(self.scheme.get("window")), span(self.scheme.get("half_life"))
        rows = [other for other in self.earlier(row, cut) if not window or other["t"] >= cut - window]
        if only_pending:
            rows = [other for other in rows if not self.has_label(other) or (self.known(other) or cut) >= cut]
        if len(rows) < self.spec.get("min_count", 1):
            return 0.0
        return sum(2 ** -((cut - other["t"]) / half_life) if half_life else 1.0 for other in rows)

    def since(self, row, cut, pick):
        times = [other["t"] for other in self.earlier(row, cut)]
        return (cut - pick(times)).total_seconds() if times else None

    def last(self, row, cut, count, label):
        visible = self.tiers(self.features[0], row, self.at_cut(cut))[-1]
        times = sorted({other["t"] for other in visible})[-count:]
        units = self.units([other for other in visible if other["t"] in times], label).values()
        return sum(w * y for w, y in units) / sum(w for w, _ in units) if units else None


class ActivityOracle(WholeOracle):
    """For any spec that does not `shrink_to_longer`. Each feature that holds a text list has its own `split`."""

    def train(self, as_of=None):
        def seen_by(oracle, row):
            cut = min(oracle.cut(row), as_of or oracle.cut(row)) if oracle.scheme["kind"] == "as_of" else None
            return oracle.train_row(row, as_of), cut

        return self.encoded(self.rows, seen_by)

    def serve(self, rows, as_of=None):
        def seen_by(oracle, row):
            cut = as_of or max(other["t"] for other in self.rows) if oracle.scheme["kind"] == "as_of" else None
            return oracle.serve([row], as_of)[0], cut

        return self.encoded(rows, seen_by)

    def encoded(self, rows, seen_by):
        found = [{} for _ in rows]
        for target in self.spec.get("targets", [{"target": self.spec.get("target")}]):
            for feature in Oracle([], {"task": None} | self.spec).features:
                for row, columns in zip(rows, found, strict=True):
                    columns |= self.of_feature(target, feature, row, seen_by)
        return found

    def of_feature(self, target, feature, row, seen_by):
        name = feature.get("name") or feature.get("column") or "_".join(feature["columns"])
        column, split = self.list_of(feature)
        asked = [row | {"item": {column: item}} for item in items_of(row[column], split)] if column else [row]
        horizons, columns = self.horizons(feature), {}
        for output in feature.get("outputs") or self.spec.get("outputs", ["te", "freq"]):
            stem = self.spec.get("prefix", "") + name
            if "targets" in self.spec and output not in ("count", "since_first", "since_last"):
                stem += f"_{target['target']}"
            its_horizons = {"": {}} if output.startswith(("since", "last")) else horizons
            for suffix, horizon in its_horizons.items():
                oracle = self.of_items(target, feature, horizon)
                by_item = [self.values(oracle, output, each, seen_by) for each in asked]
                for pool in listed(feature.get("pool", ["mean", "min", "max"])) if column else [None]:
                    for label in by_item[0]:
                        words = [stem, output, pool, suffix if len(its_horizons) > 1 else None, label]
                        value = pooled(pool or "min", [values[label] for values in by_item])
                        columns["_".join(str(word) for word in words if word is not None)] = value
        return columns

    def list_of(self, feature):
        for column in listed(feature.get("column") or feature["columns"]):
            split = feature.get("split")
            split = split.get(column) if isinstance(split, dict) else split
            if split or any(isinstance(row[column], list) for row in self.rows):
                return column, split
        return None, None

    def of_items(self, target, feature, horizon):
        key = str((target, feature, horizon))
        if key not in vars(self):
            rows = self.rows if target["target"] else [row | {None: None} for row in self.rows]
            alone = WholeOracle(rows, {"task": None} | self.spec).alone(target, feature | {"name": "x"}, horizon)
            column, split = self.list_of(feature)
            rows = [row | {column: Among(items_of(row[column], split))} if column else row for row in alone.rows]
            vars(self)[key] = ItemOracle(rows, alone.spec)
        return vars(self)[key]

    def values(self, oracle, output, row, seen_by):
        """By class."""
        of_labels, cut = seen_by(oracle, row)
        if output in ("count", "pending"):
            return {None: oracle.count(row, cut, only_pending=output == "pending")}
        if output.startswith("since"):
            return {None: oracle.since(row, cut, min if output == "since_first" else max)}
        if output.startswith("last"):
            return {label: oracle.last(row, cut, int(output[5:] or 1), label) for label in oracle.classes}
        labels = [None] if output in ("n", "freq") else oracle.classes
        return {label: of_labels[f"x_{output}" + ("" if label is None else f"_{label}")] for label in labels}
