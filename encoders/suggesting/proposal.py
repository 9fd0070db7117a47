"""From a sample to a spec, with the reason for each choice and for each column that is left out."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from outfold.core import limits
from outfold.core.errors import OutfoldError, suggestion
from outfold.spec import Spec
from outfold.suggesting.columns import Column
from outfold.suggesting.hierarchies import Hierarchies
from outfold.suggesting.samples import Sample
from outfold.suggesting.signals import Signals
from outfold.suggesting.tasks import Task, find_task, labels_of

_FEWEST_REPEATING = 0.1  # the share of rows that can learn from another row of their level
_FEWEST_CODES = 16  # with fewer values, a tree can split a number into all of them
_FEWEST_GROUPS = 50
_POOLS = 3  # a list gets the mean, the least and the greatest of each output


class Known(NamedTuple):
    """What the caller says, and a sample cannot."""

    task: str | None = None
    id: str | None = None
    time: str | None = None
    delay: str | None = None
    refresh: str | None = None


class Choice(NamedTuple):
    value: Any
    reason: str


@dataclass
class Proposal:
    settings: dict[str, Choice] = field(default_factory=dict)  # the spec's keys, but for `features`
    features: list[Choice] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by the column
    giveaways: list[str] = field(default_factory=list)
    time: dict[str, str] = field(default_factory=dict)  # the keys of `as_of` that name its column, if one would do

    @property
    def spec(self) -> Spec:
        settings = {key: choice.value for key, choice in self.settings.items()}
        return Spec(**settings, features=[choice.value for choice in self.features])


def propose(sample: Sample, target: str, known: Known) -> Proposal:
    columns = {name: Column(sample, name) for name in sample.table.column_names}
    for role, name in {"target": target, "id": known.id, "time": known.time}.items():
        if name is not None and name not in columns:
            raise OutfoldError(f"the {role} is {name!r}, which the input lacks. {suggestion(name, columns)}")
    label = columns.pop(target)
    task = find_task(label, known.task)
    signals = Signals(*labels_of(label, task), has_classes=task.name != "regression")

    proposal = Proposal({"target": Choice(target, ""), "task": Choice(task.name, task.reason)})
    if task.positive is not None:
        proposal.settings["positive"] = Choice(task.positive, "The encodings are the rates of this label.")
    _choose_id(proposal, columns, sample, known, signals)
    _set_aside_giveaways(proposal, columns, signals, known)
    _choose_scheme(proposal, columns, known, signals)
    _choose_features(proposal, columns, signals, task)
    _choose_prefix(proposal, sample.table.column_names)
    return proposal


def _choose_id(proposal: Proposal, columns: dict[str, Column], sample: Sample, known: Known, signals: Signals) -> None:
    usable = [name for name in sample.ids if name in columns and columns[name].kind in ("text", "whole")]
    usable = [name for name in usable if not columns[name].has_nulls]  # in a CSV, `NA` was only now read as null
    if known.id is not None and known.id not in usable:
        raise OutfoldError(f"the id {known.id!r} is at times null, repeated or a fraction. Name another column.")
    if not usable:
        return
    column = columns.pop(known.id or usable[0])
    reason = "It differs in every row, and decides each row's fold."
    if signals.gives_away(column):
        reason += " It follows the label, so no model may see it."
        proposal.giveaways.append(column.name)
    proposal.settings["id"] = Choice(column.name, reason)


def _set_aside_giveaways(proposal: Proposal, columns: dict[str, Column], signals: Signals, known: Known) -> None:
    for name, column in columns.items():
        is_plain = column.kind not in ("list", "other")
        by_value = is_plain and name != known.time and signals.gives_away(column)
        if by_value or (column.items and signals.an_item_decides(column.items)):
            proposal.giveaways.append(name)
            proposal.left_out[name] = "It gives the label away, so keep it from the model too."


def _choose_scheme(proposal: Proposal, columns: dict[str, Column], known: Known, signals: Signals) -> None:
    time = known.time or _find_time(columns)
    if known.time or known.delay or known.refresh:
        proposal.settings["scheme"] = _in_time(columns.pop(time or "", None), known)
        return
    if time:
        proposal.time = _time_keys(columns[time])
        proposal.left_out[time] = "It is the time, which the scheme `as_of` can use."
    groups = [columns[name] for name in proposal.giveaways if name in columns and _is_group(columns[name], signals)]
    if groups:
        group = min(groups, key=lambda column: column.levels).name
        reason = f"Rows with the same {group} have the same label, so they stay in one fold."
        proposal.settings["scheme"] = Choice({"kind": "kfold", "group": group}, reason)


def _find_time(columns: dict[str, Column]) -> str | None:
    """Every row has the time of its event, and it is seldom coarser than a column such as a date of birth."""
    times = [column for column in columns.values() if column.is_time and not column.is_constant]
    complete = [column for column in times if not column.has_nulls]
    return max(complete, key=lambda column: column.levels).name if complete else None


def _in_time(time: Column | None, known: Known) -> Choice:
    lacking = []
    if time is None:
        lacking.append("`time`, the column that says when each row happened")
    if not known.delay:
        lacking.append("`delay`, how long after its row a label is known, such as 7d or 0s")
    if not known.refresh:
        lacking.append("`refresh`, how often the served rates are rebuilt, such as 1d, or 0s for every event")
    if lacking or time is None:
        raise OutfoldError(f"the scheme `as_of` also needs {'; and '.join(lacking)}.")
    if not (time.kind == "time" or time.time_unit) or time.has_nulls:
        raise OutfoldError(f"column {time.name!r} does not hold a time in every row. Parse it, or name another.")
    scheme = {"kind": "as_of", **_time_keys(time), "delay": known.delay, "refresh": known.refresh}
    return Choice(scheme, "A row sees only earlier labels.")


def _time_keys(time: Column) -> dict[str, str]:
    return {"time": time.name, "time_unit": time.time_unit} if time.time_unit else {"time": time.name}


def _is_group(column: Column, signals: Signals) -> bool:
    """Such as an order whose lines are all returned together."""
    is_key = column.kind == "text" or (column.kind == "whole" and column.is_declared_a_code)
    is_fine = np.bincount(column.level).max() * _FEWEST_GROUPS / 2 <= len(column.level)
    return is_key and is_fine and not column.has_nulls and signals.level_decides(column)


def _choose_features(proposal: Proposal, columns: dict[str, Column], signals: Signals, task: Task) -> None:
    worthy = []
    for name, column in columns.items():
        if name not in proposal.left_out:
            objection = _objection(column, signals)
            if objection:
                proposal.left_out[name] = objection
            else:
                worthy.append(column)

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


def _objection(column: Column, signals: Signals) -> str | None:
    """Why the column should not be encoded."""
    if column.items:
        return None
    if column.kind in ("list", "other"):
        return "It holds no levels that repeat."
    if column.is_constant:
        return "It is constant."
    if column.is_time or column.kind == "date_text":
        return "It is a time, and new rows will bring new ones."
    if column.kind == "truth":
        return "It is true or false, which a model takes as it is."
    if column.kind == "fraction":
        return "It is a quantity, which a model takes as it is."
    if column.repeating_share < _FEWEST_REPEATING:
        return "Nearly every value is unique, so no row could learn from another."
    if column.kind == "whole" and not column.is_declared_a_code:
        if column.is_part_of_a_time:
            return "It is a part of a time, which a model takes as it is."
        if column.levels < _FEWEST_CODES:
            return "It is a number with few values, which a model takes as it is."
        if not signals.acts_as_a_code(column):
            return "It acts as a quantity, which a model takes as it is."
    return None


def _feature(column: Column, hierarchies: Hierarchies) -> Choice:
    if column.items:
        split, count = column.items.split, column.items.distinct
        if split is None:
            return Choice(column.name, f"Lists of {count:,} items.")
        reason = f"Free text, with {count:,} words." if split == "words" else f"Lists of {count:,} items."
        return Choice({"column": column.name, "split": split}, reason)
    parents = hierarchies.parents_of(column)
    reason = f"{column.levels:,} levels"
    if column.kind == "whole":
        reason += " of a code"
    if column.sampled_share < 1:
        reason += " in the sample"
    if not parents:
        return Choice(column.name, f"{reason}.")
    value = {"column": column.name, "parent": parents if len(parents) > 1 else parents[0]}
    return Choice(value, f"{reason}, each within one {parents[0]}.")


def _choose_prefix(proposal: Proposal, names: list[str]) -> None:
    """The table may have a `fold` of its own, or encodings from elsewhere."""
    taken = {name.lower() for name in names}
    stems = [f"{feature.name}_{output}".lower() for feature in proposal.spec.features for output in ("te", "freq")]
    if taken.isdisjoint(["fold", "label_known"]) and not any(name.startswith(tuple(stems)) for name in taken):
        return
    prefix = "new"
    while any(name.startswith(f"{prefix}_") for name in taken):
        prefix += "er"
    proposal.settings["prefix"] = Choice(prefix, "Without it, an added column would take the name of one of yours.")
