"""The definitions in slow, plain Python. It shares no code with outfold, and takes a spec as a dict."""

import math
from collections import defaultdict
from datetime import datetime, timedelta, timezone
from statistics import fmean

import xxhash

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
GRID = [2.0**power for power in range(-3, 11)]


def bits(text, salt):
    return xxhash.xxh64_intdigest(str(text).encode(), seed=xxhash.xxh64_intdigest(salt.encode(), seed=42))


def hash_fold(text, salt, folds):
    unsigned = bits(text, salt)
    return (unsigned - 2**64 if unsigned >= 2**63 else unsigned) % folds


def span(text):
    units = {"d": "days", "h": "hours", "m": "minutes", "s": "seconds"}
    return timedelta(**{units[text[-1]]: int(text[:-1])}) if text else timedelta()


def logit(rate):
    rate = min(max(rate, 1e-6), 1 - 1e-6)
    return math.log(rate / (1 - rate))


def listed(names):
    return [names] if isinstance(names, str) else list(names or [])


class Oracle:
    def __init__(self, rows, spec):
        self.rows, self.spec = rows, spec
        self.scheme = {"kind": "kfold"} | spec.get("scheme", {})
        self.labelled = [row for row in rows if row["y"] is not None and self.weight(row) > 0]
        if "trials" in spec:
            self.labelled = [
                row | {"y": int(trial < row["y"]), "trial": trial}
                for row in self.labelled
                for trial in range(row[spec["trials"]])
            ]
        labels = {row["y"] for row in rows} - {None}
        self.classes = sorted(labels) if spec["task"] == "multiclass" else [None]
        self.features = [{"column": each} if isinstance(each, str) else each for each in spec["features"]]
        self._chosen = {}

    # What is visible

    def fold(self, row, purpose="fold", folds=None):
        if purpose == "fold" and "column" in self.scheme:
            return row[self.scheme["column"]]
        unit = self.scheme.get("group") or self.spec.get("entity") or "id"
        return hash_fold(row[unit], f"{purpose}:{self.scheme.get('seed', 0)}", folds or self.scheme.get("folds", 5))

    def known(self, row):
        matured, arrived = row["t"] + span(self.scheme.get("delay")), row.get(self.scheme.get("label_time"))
        if arrived is None:
            return matured if "delay" in self.scheme else None
        return max(matured, arrived)

    def cut(self, row):
        cut = row["t"] - span(self.scheme.get("lag"))
        refresh = span(self.scheme["refresh"])
        return cut - (cut - EPOCH) % refresh if refresh else cut

    def at_cut(self, cut):
        delay, seen = span(self.scheme.get("delay")), []
        for row in self.labelled:
            if "window" in self.scheme and row["t"] < cut - delay - span(self.scheme["window"]):
                continue
            if self.known(row) is not None and self.known(row) < cut:
                seen.append(row)
            elif "provisional" in self.scheme and row["t"] + delay < cut:
                seen.append(row | {"y": self.scheme["provisional"]})
        if "half_life" in self.scheme:
            return [row | {"decay": 2 ** -((cut - row["t"]) / span(self.scheme["half_life"]))} for row in seen]
        return seen

    def train_row(self, row, as_of=None):
        kind = self.scheme["kind"]
        if kind == "as_of":
            return self.encode(row, [self.at_cut(min(self.cut(row), as_of or self.cut(row)))])
        if order := self.scheme.get("order"):
            return self.encode(row, [[other for other in self.labelled if other[order] < row[order]]])
        other_folds = [other for other in self.labelled if self.fold(other) != self.fold(row)]
        if kind == "kfold":
            return self.encode(row, [other_folds])
        if kind == "leave_one_out":
            return self.encode(row, [[other for other in self.labelled if other["id"] != row["id"]]], other_folds)
        views = []
        for draw in range(self.scheme.get("permutations", 1)):
            salt = f"order{draw}:{self.scheme.get('seed', 0)}"
            views.append([other for other in self.labelled if bits(other["id"], salt) < bits(row["id"], salt)])
        return self.encode(row, views, other_folds)

    def train(self, as_of=None):
        return [self.train_row(row, as_of) for row in self.rows]

    def serve(self, rows, as_of=None):
        timed = self.scheme["kind"] == "as_of"
        seen = self.at_cut(as_of or max(row["t"] for row in self.rows)) if timed else self.labelled
        return [self.encode(row, [seen]) for row in rows]

    # The formula

    def weight(self, row):
        return (row[self.spec["weight"]] if "weight" in self.spec else 1.0) * row.get("decay", 1.0)

    def unit(self, row):
        return row[self.spec["entity"]] if "entity" in self.spec else (row["id"], row.get("trial"))

    def units(self, rows, label):
        """Each row's or entity's (weight, y)."""
        grouped = defaultdict(list)
        for row in rows:
            grouped[self.unit(row)].append(row)
        return {
            unit: (self.weight(its[0]), fmean(row["y"] if label is None else row["y"] == label for row in its))
            for unit, its in grouped.items()
        }

    def prior(self, rows, label):
        units = self.units(rows, label).values()
        mean = sum(w * y for w, y in units) / sum(w for w, _ in units) if units else None
        return self.spec.get("prior", mean)

    def tiers(self, feature, row, rows):
        """The rows that share each of this row's parents, farthest first, and then its level."""
        parents = listed(feature.get("parent"))[::-1]
        paths = [parents[: at + 1] for at in range(len(parents))]
        paths.append(parents + listed(feature.get("column") or feature["columns"]))
        return [[other for other in rows if all(other[name] == row[name] for name in path)] for path in paths]

    def chain(self, tiers, prior, m):
        te = prior
        for units in tiers:
            if units and te is not None:
                te = (sum(w * y for w, y in units) + m * te) / (sum(w for w, _ in units) + m)
        return te

    def m(self, feature, rows):
        ordered = self.scheme["kind"] == "as_of" or "order" in self.scheme
        m = feature.get("smoothing", self.spec.get("smoothing", 20 if ordered else "auto"))
        if m != "auto":
            return m
        key = (str(feature), tuple(row["id"] for row in rows))
        if key not in self._chosen:
            scale = fmean(self.weight(row) for row in rows) if rows else 1
            errors = {step * scale: self.error(feature, rows, step * scale) for step in GRID}
            self._chosen[key] = max(m for m, error in errors.items() if error <= min(errors.values()) * (1 + 1e-11))
        return self._chosen[key]

    def error(self, feature, rows, m):
        error = 0.0
        for label in self.classes:
            prior, done = self.prior(rows, label), set()
            for row in rows:
                unit, tiers = self.unit(row), self.tiers(feature, row, rows)
                if (unit, tiers[-1][0]["id"]) not in done:
                    done.add((unit, tiers[-1][0]["id"]))
                    units = [self.units(tier, label) for tier in tiers]
                    w, y = units[-1][unit]
                    rest = [[each for name, each in tier.items() if name != unit] for tier in units]
                    error += w * (y - self.chain(rest, prior, m)) ** 2
        return error

    def encode(self, row, views, basis=None):
        """`basis` gives the prior, the variance and m, where those do not come from the visible rows."""
        basis, encoded = views[0] if basis is None else basis, {}
        for feature in self.features:
            name = feature.get("name") or feature.get("column") or "_".join(feature["columns"])
            for label in self.classes:
                each = [self.outputs(feature, row, rows, basis, label) for rows in views]
                values = {key: None if each[0][key] is None else fmean(v[key] for v in each) for key in each[0]}
                te, prior = values["te"], self.prior(basis, label)
                values |= dict.fromkeys(["centred", "logit", "woe"])
                if te is not None:
                    values |= {"centred": te - prior, "logit": logit(te), "woe": logit(te) - logit(prior)}
                for output in self.spec.get("outputs", ["te", "freq"]):
                    suffix = "" if label is None or output in ("n", "freq") else f"_{label}"
                    encoded[f"{name}_{output}{suffix}"] = values[output]
        return encoded

    def outputs(self, feature, row, rows, basis, label):
        def scatter(units):
            mean = sum(w * y for w, y in units) / sum(w for w, _ in units) if units else 0
            return sum(w * (y - mean) ** 2 for w, y in units)

        tiers = [list(self.units(tier, label).values()) for tier in self.tiers(feature, row, rows)]
        tiers = [units if len(units) >= self.spec.get("min_count", 1) else [] for units in tiers]
        m, level, overall = self.m(feature, basis), tiers[-1], self.units(basis, label).values()
        n, all_n = sum(w for w, _ in level), sum(w for w, _ in self.units(rows, label).values())
        variance = scatter(overall) / sum(w for w, _ in overall) if overall else None
        return {
            "te": self.chain(tiers, self.prior(basis, label), m),
            "n": n,
            "sum": sum(w * y for w, y in level),
            "freq": n / all_n if n else 0.0,
            "std": variance and math.sqrt((scatter(level) + m * variance) / (n + m) if n else variance),
        }


class WholeOracle:
    """For a spec with several targets or horizons: an `Oracle` for each target, feature and horizon alone."""

    def __init__(self, rows, spec):
        self.rows, self.spec = rows, spec

    def train(self, as_of=None):
        return self.columns(lambda oracle: oracle.train(as_of))

    def serve(self, rows, as_of=None):
        return self.columns(lambda oracle: oracle.serve(rows, as_of))

    def columns(self, encode):
        found = defaultdict(dict)
        for target in self.spec.get("targets", [{"target": self.spec.get("target")}]):
            for feature in Oracle([], {"task": None} | self.spec).features:
                name = feature.get("name") or feature.get("column") or "_".join(feature["columns"])
                stem = self.spec.get("prefix", "") + name + (f"_{target['target']}" if "targets" in self.spec else "")
                horizons, longer = self.horizons(feature), None
                for suffix, horizon in reversed(horizons.items()):
                    oracle = self.alone(target, feature | {"name": "x"}, horizon)
                    encoded = encode(oracle)
                    if longer and oracle.scheme.get("shrink_to_longer"):
                        encoded = [self.shrunk(own, its, oracle) for own, its in zip(encoded, longer, strict=True)]
                    longer = encoded
                    for at, row in enumerate(encoded):
                        for column, value in row.items():
                            _, output, *label = column.split("_")
                            if output in self.spec.get("outputs", ["te", "freq"]):
                                found[at]["_".join([stem, output, *[suffix][: len(horizons) > 1], *label])] = value
        return [*found.values()]

    def horizons(self, feature):
        """By suffix. Where one shrinks toward the next, the spec lists them from the shortest."""
        own = feature if {"window", "half_life"} & {*feature} else self.spec.get("scheme", {})
        found = {each: {} if each == "all" else {"window": each} for each in listed(own.get("window"))}
        return found | {f"hl{each}": {"half_life": each} for each in listed(own.get("half_life"))} or {"all": {}}

    def alone(self, target, feature, horizon):
        scheme = {
            key: value for key, value in self.spec.get("scheme", {}).items() if key not in ("window", "half_life")
        }
        scheme |= horizon | {key: target[key] for key in ("delay", "label_time", "provisional") if key in target}
        outputs = ["te", "n", "sum", "freq", "std", "centred", "logit", "woe"]
        spec = self.spec | target | {"scheme": scheme, "features": [feature], "outputs": outputs}
        return Oracle([row | {"y": row[target["target"]]} for row in self.rows], spec)

    def shrunk(self, own, longer, oracle):
        row, m = dict(own), oracle.m(oracle.features[0], [])
        for label in ("" if each is None else f"_{each}" for each in oracle.classes):
            toward = longer[f"x_te{label}"]
            if toward is not None:
                prior = toward - longer[f"x_centred{label}"]
                te = (own[f"x_sum{label}"] + m * toward) / (own["x_n"] + m) if own["x_n"] else toward
                outputs = {"te": te, "centred": te - prior, "logit": logit(te), "woe": logit(te) - logit(prior)}
                row |= {f"x_{output}{label}": value for output, value in outputs.items()}
        return row
