"""What counts in a level: each row, or each entity once, with the mean of its labels there."""

from typing import NamedTuple

import numpy as np

from outfold.aggregates.measures import measures_of
from outfold.aggregates.sums import Sums
from outfold.local import recency
from outfold.local.arithmetic import NUMPY
from outfold.local.labels import Labels, Measures
from outfold.local.levels import Levels
from outfold.local.rows import Rows
from outfold.spec.plan import Tally


class Units(NamedTuple):
    """Those of one grouping."""

    measures: Measures
    entities: Levels | None = None  # each entity in each level, unless the units are the rows

    @classmethod
    def of(cls, rows: Rows, tally: Tally, levels: Levels, of_rows: Measures) -> "Units":
        of_rows = {name: levels.spread(values) for name, values in of_rows.items()}
        if tally.horizon.times:
            return cls(_only_latest(of_rows, levels, levels.spread(rows.sequence), tally.horizon.times))
        if rows.entities is None or not tally.source.entity:
            return cls(of_rows)
        entities = levels.crossed(Levels.of(rows.entities))
        sums = {name: np.bincount(entities.codes, of_rows[name], entities.count) for name in read_by_means(of_rows)}
        return cls(counted_once(tally, rows.labels[tally.source], Sums(sums)), entities)

    def pick(self, of_row: np.ndarray) -> np.ndarray:
        """For each unit, something that all its rows agree in."""
        return of_row if self.entities is None else of_row.take(self.entities.example)


def _only_latest(measures: Measures, levels: Levels, time: np.ndarray, times: int) -> Measures:
    """The rows of one time have one `age`, which only one of them adds."""
    kept, one_of_each_time = recency.latest_at_cut(levels.codes, time, measures["n"] > 0, times)
    latest = {}
    for name, values in measures.items():
        adding = one_of_each_time if name == "age" else kept
        latest[name] = np.zeros_like(values)
        latest[name][adding] = values[adding]
    return latest


def read_by_means(measures: Measures) -> list[str]:
    return [name for name in measures if not name.startswith(("rows", "squares"))]


def counted_once(tally: Tally, labels: Labels, of_entity: Sums) -> Measures:
    """What an entity adds to a level, from the sums of its visible rows there."""
    means = [NUMPY.ratio(of_entity.sum(class_index), of_entity.n) for class_index in labels.class_indices]
    return measures_of(NUMPY, tally, means, (of_entity.n > 0).astype(np.float64), labels.origin)
