"""Do folds promise much more than later rows get?

Folds let a row see the labels of its own day and of later ones. Where a level's labels come in bursts, or its rate
moves, or new levels keep coming, a model that scores later rows will have nothing as good.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.checks import metrics
from outfold.checks.held_out import Encodings, auc_error, rows_of
from outfold.checks.sections import Check
from outfold.core.errors import OutfoldError
from outfold.local.columns import NO_TIME
from outfold.spec import Spec

MOST_ROWS = 100_000
_EARLIER = 0.8  # the share of the rows that are fitted on
# Beyond two standard errors, later rows may fall short by so much AUC, or by this share of what beats a coin toss.
_LITTLE, _LITTLE_SHARE = 0.05, 0.2


def check_later_rows(table: pa.Table, spec: Spec, times: np.ndarray, name: str) -> Check | None:
    """Fits on the earlier rows, and scores them out of fold and the latest fifth as they would be served.

    `times` are those of the column `name`. It gives None if the rows have too few times or labels to tell.
    """
    dated = np.flatnonzero(times != NO_TIME)
    latest = dated[np.argsort(times[dated], kind="stable")[-MOST_ROWS:]]
    times = times[latest]
    if not len(times) or times[0] == times[-1]:
        return None
    is_later = times >= max(times[int(_EARLIER * len(times))], times[0] + 1)
    try:
        rows = rows_of(table.take(latest), spec)
        encodings = Encodings.by_aggregate(rows, is_later)
    except OutfoldError:  # these rows lack a label or a fold that the whole table has
        return None

    checks = []
    for source, labels in rows.labels.items():
        # The features together are scored by the sum of their encodings, so no model has to be fitted.
        together = sum(its.leak_free for aggregate, its in encodings.items() if aggregate.source == source)
        y, weight = np.column_stack(labels.y), labels.weight * (1 if labels.trials is None else labels.trials)
        promised, given = (_score(y, together, weight * part) for part in (~is_later, is_later))
        is_scored = ~np.isnan(promised + given).any(axis=1)
        if not is_scored.any():
            continue
        # Each class counts by its share of the rows.
        shares = np.nanmean(y, axis=0)[is_scored] if labels.classes else None
        promised_auc, promised_error = np.average(promised[is_scored], axis=0, weights=shares)
        given_auc, given_error = np.average(given[is_scored], axis=0, weights=shares)
        allowed = max(_LITTLE, _LITTLE_SHARE * (promised_auc - 0.5))
        holds = promised_auc - given_auc <= allowed + 2 * np.hypot(promised_error, given_error)
        detail = (
            f"folds promise an AUC of {promised_auc:.3f} for {source.target!r}, "
            f"and the latest rows by {name!r} get {given_auc:.3f}"
        )
        checks.append(Check("later rows", bool(holds), detail))
    return min(checks, key=lambda check: check.passed, default=None)


def _score(y: np.ndarray, encoded: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """For each class, the AUC and its standard error. A quantity's classes are its upper and its lower half."""
    counts = (weight > 0) & ~np.isnan(encoded[:, 0])
    ranks = pd.DataFrame(y[counts]).rank()
    scores = []
    for is_high, values in zip((ranks > ranks.mean()).to_numpy(float).T, encoded[counts].T, strict=True):
        scores.append([metrics.auc(is_high, values, weight[counts]), auc_error(is_high)])
    return np.array(scores, float)
