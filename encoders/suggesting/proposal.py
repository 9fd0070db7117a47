"""From a sample to a spec, with the reason for each choice and for each column that is left out."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.checks.later_rows import check_later_rows
from outfold.checks.signals import Signals
from outfold.core import instants, keys, limits
from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.local.raw_tables import RawColumn, find_time
from outfold.spec import Spec
from outfold.spec.plan import Plan
from outfold.spec.schemes import AsOf
from outfold.suggesting import hierarchies
from outfold.suggesting.roles import ENCODED, FEWEST_LEARNING, Role, feature_of, free_prefix, guess_task, role_of
from outfold.suggesting.samples import is_id

_YES = ("true", "t", "yes", "y", "1")
_FEWEST_GROUPS = 25
_POOLS = 3  # a list gets the mean, the least and the greatest of each output
_DELAY = "`delay`, how long after its row a label is known, such as 7d or 0s"
_REFRESH = "`refresh`, how often the served rates are rebuilt, such as 1d, or 0s for every event"


class Choice(NamedTuple):
    value: Any
    reason: str = ""


class Proposal:
    """The choices for the `columns` of a sample. The other parameters are those of `suggest`."""

    def __init__(
        self,
        columns: dict[str, RawColumn],
        target: str,
        task: str | None,
        id: str | None,
        time: str | None,
        delay: str | None,
        refresh: str | None,
        later_rows: bool,
    ) -> None:
        for name in filter(None, [target, id, time]):
            if name not in columns:
                raise OutfoldError(f"the input has no column {name!r}. {suggestion(name, columns)}")
        self._columns, label = columns, columns[target]
        self.settings = {"target": Choice(target), **_choose_task(label, task)}  # the spec's keys, but for `features`
        task = self.settings["task"].value
        signals = Signals(label, is_regression=task == "regression")

        self.roles = {name: role_of(column, signals) for name, column in columns.items() if name != target}
        self.giveaways = [name for name in self.roles if name != time and signals.gives_away(columns[name])]
        for name in self.giveaways:
            self._leave_out(name, "It gives the label away, so keep it from the model too.")
        self._choose_id(id)

        clock = columns[time] if time else find_time(map(columns.__getitem__, self.roles))
        if time or delay or refresh:
            self._follow_time(clock, delay, refresh)
        else:
            self._choose_group(signals)
        self.features = self._choose_features(classes=len(label.distinct) if task == "multiclass" else 1)
        if prefix := free_prefix(self.spec, columns):
            self.settings["prefix"] = Choice(prefix, "Without it, an added column would take the name of one of yours.")

        self.scheme_in_time = None  # for the user to fill in, if folds are written for rows that have a time
        if clock and later_rows and not delay:
            self._refuse_false_promise(clock)
            self.scheme_in_time = _as_of(clock, "FILL_IN", "FILL_IN")

    @property
    def spec(self) -> Spec:
        settings = {key: choice.value for key, choice in self.settings.items()}
        return Spec(**settings, features=[choice.value for choice in self.features])

    @property
    def left_out(self) -> dict[str, str]:
        """Why each column is not encoded."""
        return {name: role.reason for name, role in self.roles.items() if role != ENCODED}

    @property
    def _encoded(self) -> list[RawColumn]:
        return [self._columns[name] for name, role in self.roles.items() if role == ENCODED]

    def _leave_out(self, name: str, reason: str) -> None:
        self.roles[name] = Role("left out", reason)

    def _choose_id(self, asked: str | None) -> None:
        ids = [name for name in self.roles if is_id(self._columns[name], asked)]
        if asked and asked not in ids:
            raise OutfoldError(f"the id {asked!r} is at times null, repeated or a fraction. Name another column.")
        if ids:
            name = asked or ids[0]
            self.settings["id"] = Choice(name, "It differs in every row, and decides each row's fold.")
            del self.roles[name]

    def _choose_group(self, signals: Signals) -> None:
        """Such as an order whose lines are all returned together. Of several, the coarsest holds the others."""
        groups = {}
        for name in self.giveaways:
            column = self._columns[name]
            is_code = column.kind == "text" or (column.kind == "whole" and column.is_declared_a_code)
            if not is_code or column.has_nulls or not signals.level_decides(column):
                continue
            if np.bincount(column.level).max() * _FEWEST_GROUPS <= len(column.level):
                groups[name] = column.levels
        if groups:
            group = min(groups, key=groups.__getitem__)
            reason = f"Rows with the same {group} have the same label, so they stay in one fold."
            self.settings["scheme"] = Choice({"kind": "kfold", "group": group}, reason)

    def _follow_time(self, time: RawColumn | None, delay: str | None, refresh: str | None) -> None:
        """Chooses `as_of`, and leaves out the levels that are over before any row may see them."""
        if not (delay and refresh):
            raise OutfoldError(f"the scheme `as_of` also needs {_DELAY}; and {_REFRESH}.")
        if time is None:
            raise OutfoldError("the scheme `as_of` also needs `time`, the column that says when each row happened.")
        if not (time.kind == "time" or time.time_unit) or time.has_nulls:
            raise OutfoldError(f"column {time.name!r} does not hold a time in every row. Parse it, or name another.")
        scheme = _as_of(time, delay, refresh)
        AsOf(**scheme)  # which refuses a bad duration
        self.settings["scheme"] = Choice(scheme, "A row sees only earlier labels.")
        self.roles.pop(time.name, None)

        wait, times = instants.duration(delay) + instants.duration(refresh), pd.Series(time.micros)
        for column in self._encoded:
            if column.items:
                continue
            by_level = times[column.is_known].groupby(column.level[column.is_known])
            since_first = times - by_level.transform("min")
            if np.sum(since_first > wait) < FEWEST_LEARNING * (since_first.count() - by_level.ngroups):
                self._leave_out(column.name, "Its rows come together, so none may see another's label.")

    def _choose_features(self, classes: int) -> list[Choice]:
        determined = hierarchies.find_determined([column for column in self._encoded if not column.items])
        features: list[Choice] = []
        room = limits.ADDED_COLUMNS - 1
        for column in self._encoded:
            added = (classes + 1) * (_POOLS if column.items else 1)
            if twin := hierarchies.twin_of(column, determined):
                self._leave_out(column.name, f"It says the same as {twin.name}.")
            elif added > room or len(features) == limits.FEATURES:
                self._leave_out(column.name, "One spec has no room for more features.")
            else:
                features.append(_feature(column, hierarchies.parents_of(column, determined)))
                room -= added
        if not features:
            reasons = [f"\n  {name}: {reason}" for name, reason in self.left_out.items()]
            raise OutfoldError("no column holds categories that are worth encoding." + "".join(reasons[:20]))
        return features

    def _refuse_false_promise(self, time: RawColumn) -> None:
        table = pa.table({name: self._columns[name].values for name in Plan.of(self.spec).input_columns})
        check = check_later_rows(table, self.spec, time.micros, time.name)
        if check and not check.passed:
            raise OutfoldError(
                f"{check.detail}. So the rows need the scheme `as_of`: give {_DELAY}; and {_REFRESH}. "
                "If the model will not score later rows, say so with `later_rows=False` (--no-later-rows)."
            )


def _choose_task(target: RawColumn, asked: str | None) -> dict[str, Choice]:
    """And the positive label, if it needs naming."""
    if target.kind not in ("text", "whole", "fraction", "truth"):
        raise OutfoldError(f"target {target.name!r} holds neither numbers nor classes. Name another column.")
    labels = sorted(target.distinct[: limits.CLASSES + 1].to_pylist())
    task, holds = asked or guess_task(target), f"holds {listed(labels, 3)}"
    if len(labels) < 2:
        raise OutfoldError(f"target {target.name!r} {holds}, so there is nothing to learn from it.")
    if task == "regression":
        if target.kind == "text":
            raise OutfoldError(f"target {target.name!r} {holds}, and a regression needs numbers.")
        return {"task": Choice(task, "It holds numbers. If they name classes, write multiclass.")}
    if target.kind == "fraction" or len(labels) > (2 if task == "binary" else limits.CLASSES):
        raise OutfoldError(f"target {target.name!r} {holds}, too many labels for {task}. Merge them, or change `task`.")
    if task != "binary":
        return {"task": Choice(task, f"It {holds}. If those are a quantity, write regression.")}

    settings = {"task": Choice(task, f"It {holds}.")}
    if labels != [0, 1]:  # or False and True
        positive = labels[1]
        if target.kind == "text":
            meaning_yes = [label for label in labels if label.strip().lower() in _YES]
            positive = min(meaning_yes or labels, key=target.values.to_pylist().count)
        settings["positive"] = Choice(keys.text(positive), "The encodings are the rates of this label.")
    return settings


def _as_of(time: RawColumn, delay: str, refresh: str) -> dict[str, str]:
    unit = {"time_unit": time.time_unit} if time.time_unit else {}
    return {"kind": "as_of", "time": time.name, **unit, "delay": delay, "refresh": refresh}


def _feature(column: RawColumn, parents: list[str]) -> Choice:
    if column.items:
        return Choice(feature_of(column), f"Lists of {column.items.distinct:,} items.")
    if parents:
        reason = f"{column.levels:,} levels, each within one {parents[0]}."
        return Choice({"column": column.name, "parent": parents}, reason)
    return Choice(column.name, f"{column.levels:,} levels.")
