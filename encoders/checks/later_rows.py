"""Do folds promise much more than later rows get?

Folds let a row see the labels of its own day and of later ones. Where a level's labels come in bursts, or its rate
moves, or new levels keep coming, a model that scores later rows will have nothing as good.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.checks import metrics
from outfold.checks.held_out import Encodings, auc_error, rows_of, scored_rows
from outfold.checks.sections import Check
from outfold.core.errors import OutfoldError
from outfold.spec import Spec

_EARLIER = 0.8  # the share of the rows that are fitted on
# Beyond two standard errors, later rows may fall short by so much AUC, or by this share of what beats a coin toss.
_LITTLE, _LITTLE_SHARE = 0.05, 0.2


def check_later_rows(table: pa.Table, spec: Spec, times: np.ndarray, name: str) -> Check | None:
    """Fits on the earlier rows, and scores them out of fold and the latest fifth as they would be served.

    `times` are those of the column `name`, with no null. It gives None if there are too few times or labels to tell.
    """
    is_later = (times >= np.quantile(times, _EARLIER, method="higher")) & (times > times.min())
    if not is_later.any():
        return None
    try:
        rows = rows_of(table, spec)
        encodings = Encodings.by_aggregate(rows, is_later)
    except OutfoldError:  # these rows lack a label or a fold that the whole table has
        return None

    checks = []
    for source, labels in rows.labels.items():
        # The features together are scored by the sum of their encodings, so no model has to be fitted.
        together = np.sum([its.leak_free for aggregate, its in encodings.items() if aggregate.source == source], axis=0)
        promised_auc, promised_error = _score(*scored_rows(labels, together, ~is_later))
        given_auc, given_error = _score(*scored_rows(labels, together, is_later))
        if np.isnan(promised_auc + given_auc):
            continue
        allowed = max(_LITTLE, _LITTLE_SHARE * (promised_auc - 0.5))
        holds = promised_auc - given_auc <= allowed + 2 * np.hypot(promised_error, given_error)
        detail = (
            f"folds promise an AUC of {promised_auc:.3f} for {source.target!r}, "
            f"and the latest rows by {name!r} get {given_auc:.3f}"
        )
        checks.append(Check("later rows", bool(holds), detail))
    return min(checks, key=lambda check: check.passed, default=None)


def _score(y: np.ndarray, encoded: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The AUC and its standard error, over the classes by their rows. A quantity's are its upper and lower half."""
    ranks = pd.DataFrame(y).rank()
    summed, rows = np.zeros(2), 0
    for is_high, values in zip((ranks > ranks.mean()).to_numpy(float).T, encoded.T, strict=True):
        if is_high.any():
            summed += is_high.sum() * np.array([metrics.auc(is_high, values, weight), auc_error(is_high)])
            rows += is_high.sum()
    return summed / (rows or np.nan)
