"""The search as a step of `tune`: from the rows to a spec with more features, and what the report says of those."""

from collections.abc import Collection, Sequence
from itertools import count
from typing import NamedTuple

import pyarrow as pa

from outfold.checks.holdouts import HeldSample, no_harm
from outfold.checks.search import MOST_CLASSES, Addition, Search, crossable
from outfold.checks.sections import Check, Plot, Table
from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.spec import Feature, Spec
from outfold.spec.plan import Plan

_MOST_BY_DEFAULT = 40
_MOST_ROWS = 375_000  # shared among the targets and their classes


class Searched(NamedTuple):
    spec: Spec
    checks: Sequence[Check] = ()
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    finding: str = ""


def most_to_add(crosses: bool | int) -> int:
    if not isinstance(crosses, int) or crosses < 0:
        raise OutfoldError(f"`crosses` is {crosses!r}. Pass True, or the most crosses to add.")
    return _MOST_BY_DEFAULT if crosses is True else crosses


def rows_to_search(plan: Plan) -> int:
    return _MOST_ROWS // sum(MOST_CLASSES if source.task == "multiclass" else 1 for source in plan.targets)


def search(table: pa.Table, spec: Spec, most: int, numeric: Sequence[str], taken: Collection[str]) -> Searched:
    """`numeric` are the other columns that a model is given, and `taken` the names of all the input's columns."""
    sample = HeldSample(table, spec)
    if len(crossable(sample.rows.plan)) < 2:
        raise OutfoldError("a cross needs two columns that are not lists. Put those to search among in `features`.")
    columns_each = len(sample.rows.added) / len(spec.features)
    room = min(limits.FEATURES, int(limits.ADDED_COLUMNS / columns_each)) - len(spec.features)

    searching = Search(sample, numeric)
    errors_without = searching.held_out_errors()
    additions = searching.run(min(most, room))
    if not additions:
        check = Check("crosses", True, "none explains more of the labels than chance would")
        return Searched(spec, [check], finding="No cross is worth adding.")

    words = "a linear model's mean squared error is %(after).5g with them, %(before).5g without"
    if searching.numbers:
        words += f", where it is also given {listed(searching.numbers)}".replace("%", "%%")
    checks = []
    for source, errors in searching.held_out_errors().items():
        title = f"holdout of the crosses {source.name}".strip()
        checks.append(no_harm(title, errors_without[source], errors, words))

    features = [*spec.features]
    for addition in additions:
        name = _free_name(addition.feature.name, [*taken, *(feature.name for feature in features)], spec)
        features.append(Feature(columns=addition.feature.columns, name=name))
    table, chart = _sections(additions, [feature.name for feature in features[len(spec.features) :]])
    finding = f"Tuning added {len(additions)} {'cross' if len(additions) == 1 else 'crosses'}: {checks[-1].detail}."
    return Searched(spec.replace(features=features), checks, [table], [chart], finding)


def _free_name(usual: str, taken: Sequence[str], spec: Spec) -> str:
    """A name whose columns could collide with a feature's or with the input's gets a number."""
    others = [f"{name.lower()}_" for name in taken]
    for number in count(1):
        name = usual if number == 1 else f"{usual}_{number}"
        stem = f"{name.lower()}_"
        columns = tuple(f"{stem}{output}_" for output in spec.outputs)
        if not any(other == stem or other.startswith(columns) for other in others):
            break
    return name


def _sections(additions: Sequence[Addition], names: Sequence[str]) -> tuple[Table, Plot]:
    rows, labels = [], []
    for name, (_, levels, unseen, gain) in zip(names, additions, strict=True):
        rows.append([name, gain, levels, unseen])
        labels.append(f"{name}\n{levels:,} levels, {unseen:.0%} unseen")
    table = Table("Crosses, as measured on the search's sample", ["cross", "gain", "levels", "unseen share"], rows)
    gains = {"gain": [addition.gain for addition in additions]}
    return table, Plot("Gain of each cross", "bars", labels, gains, "share of the labels' variance")
