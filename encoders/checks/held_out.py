"""A sample's encodings when some of its rows are held out, from the local engine."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from outfold.checks.variants import plain
from outfold.core.local_frames import LocalFrame
from outfold.local import encoding, fits, views
from outfold.local.labels import Labels
from outfold.local.rows import Rows
from outfold.local.served import Serving
from outfold.spec import Spec
from outfold.spec.plan import Aggregate, Plan


def rows_of(sample: pa.Table, spec: Spec) -> Rows:
    """Checked for the spec with a bare `te` as its one output."""
    return fits.check(LocalFrame.demand(sample), Plan.of(plain(spec)), markers=())


class Encodings(NamedTuple):
    """Arrays of rows by classes. No row sees a held-out label, and a list has the mean of its items."""

    naive: np.ndarray  # from all the other labels, a training row's own among them
    leak_free: np.ndarray  # by the scheme, or for a held-out row as it would be served

    @classmethod
    def by_aggregate(cls, rows: Rows, is_held: np.ndarray, cut: int | None = None) -> dict[Aggregate, "Encodings"]:
        training = rows.hiding(is_held)
        naive = views.encode(training, Serving.of(training, None).view_of, has_noise=False)
        if cut is None:
            trained = encoding.without_time(training, encoding.assign_folds(rows))
            leak_free = {name: np.where(is_held, served, trained[name]) for name, served in naive.items()}
        else:
            leak_free = encoding.in_time(training, cut)

        encodings = {}
        for aggregate in rows.plan.aggregates.values():
            columns = aggregate.columns(rows.labels[aggregate.source].classes)
            names = [column.name for column in columns if column.pool in (None, "mean")]
            encodings[aggregate] = cls(*(np.column_stack([way[name] for name in names]) for way in (naive, leak_free)))
        return encodings


def weight_of(labels: Labels) -> np.ndarray:
    """Of each row, with all its trials."""
    return labels.weight * (1.0 if labels.trials is None else labels.trials)


def scored_rows(labels: Labels, encoded: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels, the encodings and the weights of those of these rows that have all three."""
    weight = weight_of(labels)
    counts = among & (weight > 0) & ~np.isnan(encoded[:, 0])
    return np.column_stack(labels.y)[counts].astype(float), encoded[counts], weight[counts]


def auc_error(y: np.ndarray) -> float:
    """The standard error of the AUC that a useless score gets on these labels."""
    positives = y.sum()
    return math.sqrt((1 / max(positives, 1) + 1 / max(len(y) - positives, 1)) / 12)
