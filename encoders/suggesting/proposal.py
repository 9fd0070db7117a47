"""From a sample to a spec, with the reason for each choice and for each column that is left out."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.checks.later_rows import check_later_rows
from outfold.core import instants, limits
from outfold.core.errors import OutfoldError, suggestion
from outfold.local.raw_tables import RawColumn, find_time
from outfold.spec import Spec
from outfold.spec.plan import Plan
from outfold.spec.schemes import AsOf
from outfold.suggesting.hierarchies import Hierarchies
from outfold.suggesting.roles import FEWEST_LEARNING, feature_of, free_prefix, role_of
from outfold.suggesting.samples import is_id
from outfold.suggesting.signals import Signals
from outfold.suggesting.tasks import Task, find_task

_FEWEST_GROUPS = 50
_POOLS = 3  # a list gets the mean, the least and the greatest of each output
_DELAY = "`delay`, how long after its row a label is known, such as 7d or 0s"
_REFRESH = "`refresh`, how often the served rates are rebuilt, such as 1d, or 0s for every event"

Columns = dict[str, RawColumn]


class Known(NamedTuple):
    """What the caller says, and a sample cannot."""

    task: str | None = None
    id: str | None = None
    time: str | None = None
    delay: str | None = None
    refresh: str | None = None
    later_rows: bool = True


class Choice(NamedTuple):
    value: Any
    reason: str


@dataclass
class Proposal:
    settings: dict[str, Choice] = field(default_factory=dict)  # the spec's keys, but for `features`
    features: list[Choice] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by the column
    passed: list[str] = field(default_factory=list)  # those among them that a model takes as they are
    giveaways: list[str] = field(default_factory=list)
    time: dict[str, str] = field(default_factory=dict)  # the keys of `as_of` that name its column, if one would do

    @property
    def spec(self) -> Spec:
        settings = {key: choice.value for key, choice in self.settings.items()}
        return Spec(**settings, features=[choice.value for choice in self.features])


def propose(sample: Columns, target: str, known: Known) -> Proposal:
    columns = dict(sample)  # each step takes out those that it has settled
    for role, name in {"target": target, "id": known.id, "time": known.time}.items():
        if name is not None and name not in columns:
            raise OutfoldError(f"the {role} is {name!r}, which the input lacks. {suggestion(name, columns)}")
    label = columns.pop(target)
    task = find_task(label, known.task)
    signals = Signals(label, is_regression=task.name == "regression")

    proposal = Proposal({"target": Choice(target, ""), "task": Choice(task.name, task.reason)})
    if task.positive is not None:
        proposal.settings["positive"] = Choice(task.positive, "The encodings are the rates of this label.")
    _choose_id(proposal, columns, known, signals)
    for name, column in columns.items():
        if name != known.time and signals.gives_away(column):
            proposal.giveaways.append(name)
            proposal.left_out[name] = "It gives the label away, so keep it from the model too."

    time = sample[known.time] if known.time else find_time(columns.values())
    if known.time or known.delay or known.refresh:
        _follow_time(proposal, columns, time, known, signals)
    else:
        _choose_group(proposal, columns, signals)
    _choose_features(proposal, columns, signals, task)
    if prefix := free_prefix(proposal.spec, sample):
        proposal.settings["prefix"] = Choice(prefix, "Without it, an added column would take the name of one of yours.")
    if time and known.later_rows and not known.delay:
        _refuse_false_promise(proposal.spec, sample, time)
        proposal.time = _time_keys(time)
    return proposal


def _choose_id(proposal: Proposal, columns: Columns, known: Known, signals: Signals) -> None:
    ids = [name for name, column in columns.items() if is_id(column, known.id)]
    if known.id is not None and known.id not in ids:
        raise OutfoldError(f"the id {known.id!r} is at times null, repeated or a fraction. Name another column.")
    if not ids:
        return
    column = columns[known.id or ids[0]]
    reason = "It differs in every row, and decides each row's fold."
    if signals.gives_away(column):
        reason += " It follows the label, so no model may see it."
        proposal.giveaways.append(column.name)
    proposal.settings["id"] = Choice(column.name, reason)
    del columns[column.name]


def _choose_group(proposal: Proposal, columns: Columns, signals: Signals) -> None:
    """Such as an order whose lines are all returned together. Of several, the coarsest holds the others."""
    groups = [columns[name] for name in proposal.left_out if _is_group(columns[name], signals)]
    if groups:
        group = min(groups, key=lambda column: column.levels).name
        reason = f"Rows with the same {group} have the same label, so they stay in one fold."
        proposal.settings["scheme"] = Choice({"kind": "kfold", "group": group}, reason)


def _refuse_false_promise(spec: Spec, columns: Columns, time: RawColumn) -> None:
    table = pa.table({name: columns[name].values for name in Plan.of(spec).input_columns})
    check = check_later_rows(table, spec, time.micros, time.name)
    if check and not check.passed:
        raise OutfoldError(
            f"{check.detail}. So the rows need the scheme `as_of`: give {_DELAY}; and {_REFRESH}. "
            "If the model will not score later rows, say so with `later_rows=False` (--no-later-rows)."
        )


def _follow_time(proposal: Proposal, columns: Columns, time: RawColumn | None, known: Known, signals: Signals) -> None:
    """Chooses `as_of`, and leaves out the levels that are over before any row may see them."""
    needed = {"`time`, the column that says when each row happened": time, _DELAY: known.delay, _REFRESH: known.refresh}
    lacking = [setting for setting, value in needed.items() if not value]
    if lacking or time is None:
        raise OutfoldError(f"the scheme `as_of` also needs {'; and '.join(lacking)}.")
    if not (time.kind == "time" or time.time_unit) or time.has_nulls:
        raise OutfoldError(f"column {time.name!r} does not hold a time in every row. Parse it, or name another.")
    scheme = {"kind": "as_of", **_time_keys(time), "delay": known.delay, "refresh": known.refresh}
    AsOf(**scheme)  # which refuses a bad duration
    proposal.settings["scheme"] = Choice(scheme, "A row sees only earlier labels.")
    columns.pop(time.name, None)

    wait = instants.duration(known.delay) + instants.duration(known.refresh)
    for name, column in columns.items():
        if not column.items and role_of(column, signals).use == "encoded":
            micros = pd.Series(time.micros)[column.is_known]
            by_level = micros.groupby(column.level[column.is_known])
            if np.sum(micros > by_level.transform("min") + wait) < FEWEST_LEARNING * (len(micros) - by_level.ngroups):
                proposal.left_out.setdefault(name, "Its rows come together, so none may see another's label.")


def _time_keys(time: RawColumn) -> dict[str, str]:
    return {"time": time.name, "time_unit": time.time_unit} if time.time_unit else {"time": time.name}


def _is_group(column: RawColumn, signals: Signals) -> bool:
    if column.kind != "text" and not (column.kind == "whole" and column.is_declared_a_code):
        return False
    is_fine = np.bincount(column.level).max() * _FEWEST_GROUPS / 2 <= len(column.level)
    return is_fine and not column.has_nulls and signals.level_decides(column)


def _choose_features(proposal: Proposal, columns: Columns, signals: Signals, task: Task) -> None:
    worthy = []
    for name, column in columns.items():
        if name not in proposal.left_out:
            role = role_of(column, signals)
            if role.use == "encoded":
                worthy.append(column)
            else:
                proposal.left_out[name] = role.reason
            if role.use == "passed":
                proposal.passed.append(name)

    hierarchies = Hierarchies([column for column in worthy if not column.items])
    room = limits.ADDED_COLUMNS - 1
    for column in worthy:
        twin = None if column.items else hierarchies.twin_of(column)
        added = (task.classes + 1) * (_POOLS if column.items else 1)
        if twin:
            proposal.left_out[column.name] = f"It says the same as {twin}."
        elif added > room or len(proposal.features) == limits.FEATURES:
            proposal.left_out[column.name] = "One spec has no room for more features."
        else:
            proposal.features.append(_feature(column, hierarchies))
            room -= added
    proposal.left_out = {name: proposal.left_out[name] for name in columns if name in proposal.left_out}
    if not proposal.features:
        reasons = [f"  {name}: {reason}" for name, reason in proposal.left_out.items()]
        raise OutfoldError("\n".join(["no column holds categories that are worth encoding.", *reasons[:20]]))


def _feature(column: RawColumn, hierarchies: Hierarchies) -> Choice:
    if column.items:
        kind = "words" if column.items.split == "words" else "items"
        return Choice(feature_of(column), f"Lists of {column.items.distinct:,} {kind}.")
    parents = hierarchies.parents_of(column)
    reason = f"{column.levels:,} levels"
    if column.kind == "whole":
        reason += " of a code"
    if len(column.values) < column.rows:
        reason += " in the sample"
    if not parents:
        return Choice(column.name, f"{reason}.")
    value = {"column": column.name, "parent": parents if len(parents) > 1 else parents[0]}
    return Choice(value, f"{reason}, each within one {parents[0]}.")
