"""The search as a step of `tune`: from the rows to a spec with more features, and what the report says of those."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from outfold.checks.candidates import crossable, merged
from outfold.checks.holdouts import HeldSample, no_harm
from outfold.checks.report import Report
from outfold.checks.search import MOST_CLASSES, Candidate, Search
from outfold.checks.sections import Check, Plot, Table
from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.core.names import refuse_collisions
from outfold.core.progress import step
from outfold.local.rows import Rows
from outfold.spec import Feature, Spec
from outfold.spec.plan import Plan

_MOST_BY_DEFAULT = 40
_NAMED_COLUMNS = 4  # of an addition, in the report
_MOST_ROWS = 375_000  # shared among the targets and their classes


def most_to_add(option: str, value: bool | int) -> int:
    if not isinstance(value, int) or value < 0:
        raise OutfoldError(f"`{option}` is {value!r}. Pass True, or the most features to add.")
    return _MOST_BY_DEFAULT if value is True else value


def rows_to_search(plan: Plan) -> int:
    return _MOST_ROWS // sum(MOST_CLASSES if source.task == "multiclass" else 1 for source in plan.targets)


def add_features(
    sample: HeldSample, most: int, all_kinds: bool, numeric: Sequence[str], taken: Sequence[str]
) -> Report:
    """The search's part of the report, whose `spec` has the additions.

    `numeric` are the other columns that a model is given, and `taken` the names of all the input's columns.
    """
    plan = sample.rows.plan
    spec, columns = plan.spec, {*crossable(plan)}
    if not all_kinds and len(columns) < 2:
        raise OutfoldError("a cross needs two columns that are not lists. Put those to search among in `features`.")
    one, several = ("addition", "additions") if all_kinds else ("cross", "crosses")
    by_name: dict[str, Candidate] = {}
    if any({*feature.path} <= columns for feature in spec.features):
        with step(f"searching {sample.rows.count:,} rows"), np.errstate(all="ignore"):
            search = Search(sample, numeric, all_kinds)
            errors_without = {source: search.held_out_errors(source) for source in plan.targets}
            while len(by_name) < most and (best := search.take_best(len(by_name))):
                if written := _write(spec, best.feature, sample.rows, taken):
                    spec, best.feature, its_columns = written
                    by_name[", ".join(its_columns[:_NAMED_COLUMNS]) if all_kinds else best.feature.name] = best
                    with step(f"{len(by_name)} found"):
                        search.add(best)
    if not by_name:
        check = Check(several, True, "none explains more of the labels than chance would")
        return Report("", [check], [], [], spec, f"No {'feature' if all_kinds else one} is worth adding.")

    words = "a linear model's mean squared error is %(after).5g with them, %(before).5g without"
    if search.numbers:
        words += f", where it is also given {listed(search.numbers)}".replace("%", "%%")
    checks = []
    for source, errors in errors_without.items():
        title = f"holdout of the {several} {source.name}".strip()
        checks.append(no_harm(title, errors, search.held_out_errors(source), words))

    rows = [[name, added.gain, added.levels, added.unseen] for name, added in by_name.items()]
    title = f"{several.title()}, as measured on the search's sample"
    table = Table(title, [one, "gain", "levels", "unseen share"], rows)
    gains = {"gain": [added.gain for added in by_name.values()]}
    chart = Plot(f"Gain of each {one}", "bars", [*by_name], gains, "share of the labels' variance")
    how_many = f"{len(rows)} {one if len(rows) == 1 else several}"
    finding = f"Tuning {'made' if all_kinds else 'added'} {how_many}: {checks[-1].detail}."
    return Report("", checks, [table], [chart], spec, finding, chart)


def _write(spec: Spec, chosen: Feature, rows: Rows, taken: Sequence[str]) -> tuple[Spec, Feature, list[str]] | None:
    """The spec with it, if that has room; the feature under its final name; and the columns that it brings."""

    def columns_of(spec: Spec) -> list[str]:
        return [column.name for column in replace(rows, plan=Plan.of(spec)).added]

    before = columns_of(spec)
    for suffix in ["", *(f"_{number}" for number in range(2, 10))]:  # a name whose columns would collide gets a number
        with suppress(OutfoldError):
            feature = chosen.replace(name=chosen.name + suffix)
            widened = merged(spec, feature)
            columns = columns_of(widened)
            refuse_collisions(columns, taken)
            if len(columns) <= limits.ADDED_COLUMNS:
                return widened, feature, [name for name in columns if name not in before]
    return None
