"""A level's other numbers, in slow and plain Python on top of `oracle.py`."""

import math
from statistics import fmean

from tests.oracle import Oracle, WholeOracle


class _OfOneColumn(Oracle):
    """Every row is visible as a labelled one would be, with no delay and no weight. The column is `y`."""

    def outputs_of(self, statistics, row, rows, basis):
        def moments(of):
            weight = sum(map(self.weight, of))
            mean = sum(self.weight(other) * other["y"] for other in of) / weight
            return mean, math.sqrt(sum(self.weight(other) * (other["y"] - mean) ** 2 for other in of) / weight)

        level = self.tiers(self.features[0], row, rows)[-1]
        level = level if len(level) >= self.spec.get("min_count", 1) else []
        mean, std = moments(level or basis) if level or basis else (None, None)
        values = {"mean": mean, "std": std, "sum": sum(self.weight(other) * other["y"] for other in level)}
        return {name: values[name] for name in statistics}

    def unit(self, row):
        return row["id"]

    def weight(self, row):
        return row.get("decay", 1.0)

    def encode(self, row, views, basis=None):
        drawn = [
            self.outputs_of(self.spec["statistics"], row, rows, views[0] if basis is None else basis) for rows in views
        ]
        return {name: None if drawn[0][name] is None else fmean(draw[name] for draw in drawn) for name in drawn[0]}


class ValuesOracle(WholeOracle):
    """The columns that the features' `values` add."""

    def columns(self, encode):
        found = {}
        for feature in self.spec["features"]:
            values = feature.get("values", {})
            values = values if isinstance(values, dict) else dict.fromkeys(values, ("mean", "std"))
            name, horizons = feature.get("column") or "_".join(feature["columns"]), self.horizons(feature)
            for column, statistics in values.items():
                for suffix, horizon in horizons.items():
                    for place, row in enumerate(encode(self._of(feature, column, statistics, horizon))):
                        for statistic, value in row.items():
                            parts = [name, column, statistic, *[suffix][: len(horizons) > 1]]
                            found.setdefault(place, {})["_".join(parts)] = value
        return [*found.values()]

    def _of(self, feature, column, statistics, horizon):
        scheme = {key: value for key, value in self.spec.get("scheme", {}).items() if key not in _OF_LABELS}
        scheme |= horizon | ({"delay": "0s"} if scheme.get("kind") == "as_of" else {})
        spec = {key: self.spec[key] for key in ("entity", "min_count") if key in self.spec}
        spec |= {"task": "regression", "features": [feature], "scheme": scheme, "statistics": statistics}
        return _OfOneColumn([row | {"y": row[column]} for row in self.rows], spec)


_OF_LABELS = ("window", "half_life", "label_time", "provisional")
