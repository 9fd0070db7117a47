"""The search as a step of `tune`: from the rows to a spec with more features, and what the report says of those."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count, product
from typing import NamedTuple

import numpy as np

from outfold.aggregates.outputs import OUTPUTS
from outfold.checks.crosses import quantities, samples
from outfold.checks.crosses.search import Cross, find_crosses
from outfold.checks.scoring import Scored, rows_of
from outfold.checks.sections import Check, Plot, Table
from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.spark.engine.columns import ROW_POSITION, col
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.rows import Rows
from outfold.spec import Spec
from outfold.spec.plan import Plan

TUNED_ROWS = 500_000  # of a larger input, on which m is chosen and the holdout scored
_MOST_BY_DEFAULT = 40
_HOLDOUT_FOLDS = 5


class Found(NamedTuple):
    crosses: Sequence[Cross] = ()
    numeric: Sequence[str] = ()  # the other columns that were regressed out


def most_to_add(crosses: bool | int, spec: Spec) -> int:
    """No more than the spec's limits leave room for."""
    if not isinstance(crosses, int) or crosses < 0:
        raise OutfoldError(f"`crosses` is {crosses!r}. Pass True, or the most crosses to add.")
    if crosses and len(samples.crossable(Plan.of(spec))) < 2:
        raise OutfoldError("a cross needs two columns that are not lists. Put those to search among in `features`.")
    return min(_MOST_BY_DEFAULT if crosses is True else crosses, limits.FEATURES - len(spec.features))


def search(rows: Rows, spec: Spec, cut: int | None, most: int, ignore: Collection[str] = ()) -> Found:
    """`spec` is the caller's own, whose outputs say what a model will be given."""
    columns_each = len(replace(rows, plan=Plan.of(spec)).columns) / len(spec.features)
    most = min(most, int(limits.ADDED_COLUMNS / columns_each) - len(spec.features))
    with_counts = any(not OUTPUTS[output].by_class for output in spec.outputs)
    numeric = quantities.names_in(rows.df, Plan.of(spec), ignore)
    sample = samples.collect_sample(rows, cut, numeric)
    used = quantities.choose(sample.numbers, [(each.y, each.weight) for each in sample.responses])
    crosses = find_crosses(sample._replace(numbers=sample.numbers[:, used]), rows.plan.groupings, most, with_counts)
    return Found(crosses, [numeric[at] for at in used])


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


def thinned(rows: Rows, numeric: Collection[str], workspace: Workspace) -> Rows:
    """About `TUNED_ROWS` of the rows, with the columns that the spec reads and these."""
    kept = [name for name in rows.df.columns if name in (*rows.plan.input_columns, *numeric, ROW_POSITION)]
    is_kept = samples.share_of(rows, "tune", samples.identity(rows)) < TUNED_ROWS / rows.count
    return rows_of(workspace.keep(rows.df.where(is_kept).select(*map(col, kept))), rows.spec)


def check_holdout(title: str, scored: Scored, given: Collection[str], numeric: Sequence[str]) -> Check:
    """A model on the `given` features' encodings, against one on all. Both also get the `numeric` columns."""
    if len(scored.y) < 2 * _HOLDOUT_FOLDS:
        return Check(title, False, "it has too few labelled rows to score")
    old, new = map(scored.errors, _predict(scored, [[name for name in given if name in scored.te], scored.te]))
    noise = np.sqrt((old.var() + new.var()) / len(new))
    detail = f"a linear model's mean squared error is {new.mean():.5g} with them, {old.mean():.5g} without"
    if numeric:
        detail += f", where it is also given {listed(numeric)}"
    return Check(title, bool(new.mean() <= old.mean() + 3 * noise), detail)


def _predict(scored: Scored, models: Sequence[Collection[str]]) -> list[np.ndarray]:
    """For each model's features, cross-validated on the holdout."""
    predicted = [np.empty_like(scored.y) for _ in models]
    fold = np.arange(len(scored.y)) % _HOLDOUT_FOLDS
    for (class_index, y), each in product(enumerate(scored.y.T), range(_HOLDOUT_FOLDS)):
        held = fold == each
        weight = np.where(held, 0.0, scored.weight)
        effects = quantities.effects(scored.beside, y, weight)
        for features, its_predictions in zip(models, predicted, strict=True):
            inputs = np.column_stack([*(scored.te[name][:, class_index] for name in features), *effects])
            columns = np.column_stack([inputs - inputs.mean(axis=0), np.full(len(y), inputs.std() or 1.0)])
            slopes, *_ = np.linalg.lstsq(columns * np.sqrt(weight)[:, None], y * np.sqrt(weight), rcond=1e-6)
            its_predictions[held, class_index] = columns[held] @ slopes
    return predicted


def sections(crosses: Sequence[Cross], tuned: Spec) -> tuple[Table, Plot]:
    names = [feature.name for feature in tuned.features[-len(crosses) :]]
    rows = [[name, cross.gain, cross.levels, cross.unseen] for name, cross in zip(names, crosses, strict=True)]
    table = Table("Crosses, as measured on the search's sample", ["cross", "gain", "levels", "unseen share"], rows)
    labels = [f"{name}\n{levels:,} levels, {unseen:.0%} unseen" for name, _, levels, unseen in rows]
    gains = {"gain": [cross.gain for cross in crosses]}
    return table, Plot("Gain of each cross", "bars", labels, gains, "share of the labels' variance")
