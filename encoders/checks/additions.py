"""The search as a step of `tune`: from the rows to a spec with more features, and what the report says of those."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from outfold.checks.candidates import AllKinds, Crosses, crossable
from outfold.checks.holdouts import HeldSample, no_harm
from outfold.checks.search import MOST_CLASSES, Search
from outfold.checks.sections import Check, Plot, Table
from outfold.core.errors import OutfoldError, listed
from outfold.core.progress import step
from outfold.spec import Horizon, Spec
from outfold.spec.plan import Plan

_MOST_BY_DEFAULT = 40
_NAMED_COLUMNS = 4  # of an addition, in the report
_MOST_ROWS = 375_000  # shared among the targets and their classes


class Searched(NamedTuple):
    spec: Spec
    checks: Sequence[Check] = ()
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    finding: str = ""


def most_to_add(option: str, value: bool | int) -> int:
    if not isinstance(value, int) or value < 0:
        raise OutfoldError(f"`{option}` is {value!r}. Pass True, or the most features to add.")
    return _MOST_BY_DEFAULT if value is True else value


def rows_to_search(plan: Plan) -> int:
    return _MOST_ROWS // sum(MOST_CLASSES if source.task == "multiclass" else 1 for source in plan.targets)


def add_features(
    sample: HeldSample, most: int, all_kinds: bool, numeric: Sequence[str], taken: Collection[str]
) -> Searched:
    """`numeric` are the other columns that a model is given, and `taken` the names of all the input's columns."""
    columns = crossable(sample.rows.plan)
    if not all_kinds and len(columns) < 2:
        raise OutfoldError("a cross needs two columns that are not lists. Put those to search among in `features`.")
    one, several = ("addition", "additions") if all_kinds else ("cross", "crosses")
    candidates = (AllKinds if all_kinds else Crosses)(sample.rows, taken)
    additions = []
    if any({*feature.path} <= {*columns} for feature in candidates.spec.features):
        with step(f"searching {sample.rows.count:,} rows"), np.errstate(all="ignore"):
            # Crosses alone are judged with no window, since that is chosen after them.
            search = Search(sample, numeric, None if all_kinds else Horizon())
            errors_without = search.held_out_errors()
            additions = search.run(candidates, most)
    if not additions:
        check = Check(several, True, "none explains more of the labels than chance would")
        return Searched(candidates.spec, [check], finding=f"No {'feature' if all_kinds else one} is worth adding.")

    words = "a linear model's mean squared error is %(after).5g with them, %(before).5g without"
    if search.numbers:
        words += f", where it is also given {listed(search.numbers)}".replace("%", "%%")
    checks = []
    for source, errors in search.held_out_errors().items():
        title = f"holdout of the {several} {source.name}".strip()
        checks.append(no_harm(title, errors_without[source], errors, words))

    rows, labels = [], []
    for feature, its_columns, gain, levels, unseen in additions:
        name = ", ".join(its_columns[:_NAMED_COLUMNS]) if all_kinds else feature.name
        rows.append([name, gain, levels, unseen])
        labels.append(f"{name}\n{levels:,} levels, {unseen:.0%} unseen")
    table = Table(
        f"{several.title()}, as measured on the search's sample", [one, "gain", "levels", "unseen share"], rows
    )
    gains = {"gain": [addition.gain for addition in additions]}
    chart = Plot(f"Gain of each {one}", "bars", labels, gains, "share of the labels' variance")
    how_many = f"{len(additions)} {one if len(additions) == 1 else several}"
    finding = f"Tuning {'made' if all_kinds else 'added'} {how_many}: {checks[-1].detail}."
    return Searched(candidates.spec, checks, [table], [chart], finding)
