"""The search as a step of `tune`: from the rows to a spec with more features, and what the report says of those."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from outfold.aggregates.outputs import OUTPUTS
from outfold.checks.crosses import samples
from outfold.checks.crosses.search import Cross, find_crosses
from outfold.checks.scoring import Scored, rows_of
from outfold.checks.sections import Check, Plot, Table
from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.engine.columns import ROW_POSITION, col
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import Rows
from outfold.spec import Spec
from outfold.spec.plan import Plan

TUNED_ROWS = 500_000  # of a larger input, on which m is chosen and the holdout scored
_MOST_BY_DEFAULT = 40
_HOLDOUT_FOLDS = 5


def most_to_add(crosses: bool | int, spec: Spec) -> int:
    """No more than the spec's limits leave room for."""
    if not isinstance(crosses, int) or crosses < 0:
        raise OutfoldError(f"`crosses` is {crosses!r}. Pass True, or the most crosses to add.")
    if crosses and len(Plan.of(spec).level_columns) < 2:
        raise OutfoldError("a cross needs two columns, and `features` holds one. List the columns to search among.")
    return min(_MOST_BY_DEFAULT if crosses is True else crosses, limits.FEATURES - len(spec.features))


def search(rows: Rows, spec: Spec, cut: int | None, most: int) -> list[Cross]:
    """`spec` is the caller's own, whose outputs say what a model will be given."""
    columns_each = len(replace(rows, plan=Plan.of(spec)).columns) / len(spec.features)
    most = min(most, int(limits.ADDED_COLUMNS / columns_each) - len(spec.features))
    with_counts = any(not OUTPUTS[output].by_class for output in spec.outputs)
    return find_crosses(samples.collect_sample(rows, cut), rows.plan.groupings, most, with_counts)


def with_crosses(spec: Spec, crosses: Sequence[Cross], taken: Collection[str]) -> Spec:
    """A cross whose usual name would collide with a feature's or a column's gets a number."""
    features = [feature.model_dump() for feature in spec.features]
    for cross in crosses:
        used = [f"{name.lower()}_" for name in (*taken, *(feature["name"] for feature in features))]
        usual = "_".join(cross.columns)
        names = (usual if number == 1 else f"{usual}_{number}" for number in count(1))
        name = next(name for name in names if not any(_could_collide(name, other, spec) for other in used))
        features.append({"columns": cross.columns, "name": name})
    return spec.replace(features=features)


def _could_collide(name: str, other: str, spec: Spec) -> bool:
    stem = f"{name.lower()}_"
    return other == stem or any(other.startswith(f"{stem}{output}_") for output in spec.outputs)


def thinned(rows: Rows, workspace: Workspace) -> Rows:
    """About `TUNED_ROWS` of the rows, with the columns that the spec reads."""
    kept = [name for name in rows.df.columns if name in rows.plan.input_columns or name == ROW_POSITION]
    is_kept = samples.share_of(rows, "tune", samples.identity(rows)) < TUNED_ROWS / rows.count
    return rows_of(workspace.keep(rows.df.where(is_kept).select(*map(col, kept))), rows.spec)


def check_holdout(title: str, scored: Scored, given: Collection[str]) -> Check:
    """A linear model on the `given` features' encodings, against one on all, each cross-validated on the holdout."""
    if len(scored.y) < 2 * _HOLDOUT_FOLDS:
        return Check(title, False, "it has too few labelled rows to score")
    old, new = (scored.errors(_predict(scored, features)) for features in (given, scored.te))
    noise = np.sqrt((old.var() + new.var()) / len(new))
    detail = f"a linear model's mean squared error is {new.mean():.5g} with them, {old.mean():.5g} without"
    return Check(title, bool(new.mean() <= old.mean() + 3 * noise), detail)


def _predict(scored: Scored, features: Collection[str]) -> np.ndarray:
    predicted, fold = np.empty_like(scored.y), np.arange(len(scored.y)) % _HOLDOUT_FOLDS
    root_weight = np.sqrt(scored.weight)
    for class_index, y in enumerate(scored.y.T):
        te = np.column_stack([scored.te[feature][:, class_index] for feature in features])
        columns = np.column_stack([te - te.mean(axis=0), np.full(len(y), te.std() or 1.0)])
        for held in (fold == each for each in range(_HOLDOUT_FOLDS)):
            slopes, *_ = np.linalg.lstsq((columns * root_weight[:, None])[~held], (y * root_weight)[~held], rcond=1e-6)
            predicted[held, class_index] = columns[held] @ slopes
    return predicted


def sections(crosses: Sequence[Cross], tuned: Spec) -> tuple[Table, Plot]:
    names = [feature.name for feature in tuned.features[-len(crosses) :]]
    rows = [[name, cross.gain, cross.levels, cross.unseen] for name, cross in zip(names, crosses, strict=True)]
    table = Table("Crosses, as measured on the search's sample", ["cross", "gain", "levels", "unseen share"], rows)
    labels = [f"{name}\n{levels:,} levels, {unseen:.0%} unseen" for name, _, levels, unseen in rows]
    gains = {"gain": [cross.gain for cross in crosses]}
    return table, Plot("Gain of each cross", "bars", labels, gains, "share of the labels' variance")
