"""An event: all that is known of one id. It is read from a row, checked, and merged with its earlier self."""

import json
import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import TypeAdapter
from xxhash import xxh64_digest

from outfold.core import bins, instants, keys, masking
from outfold.core.changing_rows import CHANGE_TYPE, CHANGE_TYPES, COMMIT, REMOVALS, RESETS, standing
from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.core.instants import DAY
from outfold.core.local_frames import LocalFrame
from outfold.guards import refusals
from outfold.guards.hashing import SPARKS_SEED
from outfold.live.setups import Setup
from outfold.serving import entries
from outfold.spec.sources import Source

Row = Mapping[str, Any]
Label = tuple[Any, int | None]  # a number or a class, and its label time. One of a feature's `values` may be null
Part = Any  # one column of a level: its text, with bins its number, the texts of a list, or FORGOTTEN

FORGOTTEN = False
OF_VERSION, OBSERVED, REPLACED, DELETED = range(4)  # an event's origin. Only a message is REPLACED

_ORIGINS = dict.fromkeys(CHANGE_TYPES, OBSERVED) | dict.fromkeys(RESETS, REPLACED) | dict.fromkeys(REMOVALS, DELETED)
_COMMIT_TIME = "_commit_timestamp"
_TRUTHS = {"false": 0.0, "true": 1.0}
_UNEQUAL_IF_NULL = float, np.floating, np.datetime64, datetime  # pandas' NaT is a datetime
_ROWS_AT_A_TIME = 10_000
_SECONDS_AS_MILLISECONDS = 53 * DAY  # any time in seconds up to the year 2111, if it is read as milliseconds
_LONG_AFTER_1970 = 3_650 * DAY


class Event(NamedTuple):
    time: int
    parts: list[Part] | None  # for each level column. A label that came without its row has none
    labels: list[Label | None]  # for each of `Setup.measured`
    weight: float = 1.0
    trials: tuple[Any, ...] = ()  # for each of those, if any has them
    origin: int = OBSERVED
    counted: int = 0  # a bit for each of the plan's sources whose sums in the version hold it, known only by its id
    changed_at: int = 0  # by the table's commit or else by the clock, if it has changed or came from a change feed
    confirmed: int = 0  # when the last version that held it was fitted
    removals: tuple["Event", ...] = ()  # the row as it stood each time that it was removed, oldest first
    as_sent: "Event | None" = None  # what was observed of it, if the version says otherwise. A rollback needs that

    @property
    def content(self) -> tuple[Any, ...]:
        """The fields that a row brings."""
        return self[:5]

    def followed_by(self, later: "Event") -> "Event":
        """The row that was sent last, with the labels that stand."""
        row = self if later.parts is None else later
        return Event(row.time, row.parts, list(map(standing, self.labels, later.labels)), row.weight, row.trials)

    def with_past_of(self, other: "Event") -> "Event":
        return self._replace(changed_at=other.changed_at, confirmed=other.confirmed, removals=other.removals)

    @property
    def counting(self) -> "Event | None":
        """Itself, if it is a row that stands."""
        return None if self.parts is None or self.origin == DELETED else self

    @property
    def is_waiting(self) -> bool:
        return self.parts is None and self.origin != DELETED

    def to_json(self) -> bytes:
        return _as_json(self if any(self[6:]) else self[:6]).encode()

    @staticmethod
    def from_json(written: bytes) -> "Event":
        return _with_tuples(json.loads(written))


_as_json = json.JSONEncoder(separators=(",", ":")).encode
_with_tuples = TypeAdapter(Event).validate_python  # JSON has only lists, and an event must equal its earlier self


def id_of(key: str) -> bytes:
    """The hash by which the state knows its counted ids."""
    return xxh64_digest(key.encode(errors="surrogatepass"), SPARKS_SEED)


class Reader:
    """Reads rows by the rules of a fit."""

    def __init__(self, setup: Setup) -> None:
        header = setup.header
        plan, spec = header.plan, header.spec
        self._spec, self._matchers, self._measured, self._lists = spec, setup.matchers, setup.measured, plan.lists
        self._targets = {source: header.of(source).labels for source in plan.targets}
        self._has_trials = any(source.trials for source in plan.targets)
        self._features = set(plan.level_columns) - {*spec.id, *plan.label_columns}
        self._masked = header.masked if entries.keeps_open_rows(plan) else {}  # a counted id's hash is never masked
        self._unit = spec.scheme.micros_per_unit
        self._is_far_from_1970 = setup.start > _LONG_AFTER_1970  # unlike a clock that counts from its own start
        self.time = spec.scheme.columns["time"] if spec.scheme.has_cut else ""
        self._others = [name for name in plan.input_columns if name not in spec.id]
        self.columns = [*spec.id, *self._others, CHANGE_TYPE, COMMIT, _COMMIT_TIME]

    def parts(self, row: Row) -> list[Part]:
        parts: list[Part] = []
        for column, matcher in self._matchers.items():
            value = _value(row, column)
            part = matcher.items(value, self._lists[column]) if column in self._lists else matcher.text(value)
            # A bin's number is kept in place of its text, since the next version's edges may differ.
            parts.append(part if matcher.edges is None or part is None else bins.number(value))
        return parts

    def event(self, row: Row, now: int) -> tuple[bytes, Event]:
        """With its id, which is drawn at random if the spec has none."""
        event_id, change = self._id_of(row), row.get(CHANGE_TYPE)
        if _is_null(change):
            return event_id, self._event(row, now)
        if change not in _ORIGINS:
            raise OutfoldError(f"{CHANGE_TYPE!r} holds {change!r}, which is not among {listed(_ORIGINS)}. Correct it.")
        origin, changed_at = _ORIGINS[change], self.micros(row, _COMMIT_TIME) or 0
        if origin != OBSERVED and not self._spec.id:
            raise OutfoldError(f"with no `id` in the spec, a row that is marked {change!r} cannot be found. Add one.")
        no_labels: Any = [None] * len(self._measured)
        if origin == DELETED and all(_is_null(row.get(name)) for name in self._others):
            return event_id, Event(now, None, no_labels, origin=DELETED, changed_at=changed_at)

        event = self._event(row, now)._replace(changed_at=changed_at)
        if event.parts is not None:
            return event_id, event._replace(origin=origin)
        if change == "delete":
            raise OutfoldError("a label alone cannot be deleted. Send its row as an `update_postimage` without it.")
        # In a table of labels, a label's new value follows its old one.
        return event_id, event._replace(labels=no_labels) if origin == DELETED else event

    def _event(self, row: Row, now: int) -> Event:
        time = self.micros(row, self.time)
        labels = [self._label(row, source, known) for source, known in self._targets.items()]
        values = self._measured[len(labels) :]
        # In a table of both rows and labels, a label has nulls for its time and its features.
        has_no_time = self.time and time is None
        features = [row[name] for name in self._features if name in row]
        is_bare = all(map(_is_null, features)) if has_no_time else not features
        if is_bare and self._spec.id and self._features and labels:
            self.refuse_misspelled(row)
            if any(source.target in row for source in self._targets):
                arrived = max((label[1] for label in labels if label and label[1] is not None), default=now)
                return Event(arrived, None, labels + [None] * len(values))

        if has_no_time:
            raise OutfoldError(f"an event has no time in {self.time!r}, so it has no cut. Fill it in.")
        for source in values:  # as a label of its own, a null too replaces the one before
            labels.append((_number(source.value, _value(row, source.value)), None))
        weight: Any = 1.0
        if column := self._spec.weight:
            weight = _number(column, row.get(column))
            if weight is None or weight < 0:
                raise OutfoldError(f"weight {column!r} is {weight!r}, and not a number of 0 or more. Correct it.")
        trials = tuple(_trials(row, source.trials) for source in self._measured) if self._has_trials else ()
        return Event(now if time is None else time, self.parts(row), labels, weight, trials)

    def refuse_misspelled(self, names: Collection[str]) -> None:
        """A row that has none of the features is taken for a late label, so it must not look like a new row."""
        are_ids_to_delete = CHANGE_TYPE in names and {*names}.isdisjoint(self._others)
        if are_ids_to_delete or not (self._features and self._features.isdisjoint(names)):
            return
        unknown = [str(name).lower() for name in names if name not in self.columns]
        has_label = any(source.target in names for source in self._targets)
        could_be_new = not self.time or self.time in names
        is_near = any(get_close_matches(feature.lower(), unknown) for feature in self._features)
        if not has_label or is_near or (unknown and could_be_new):
            missing = _missing(min(self._features, key=self.columns.index), names)
            raise OutfoldError(f"{missing} If this is a late label, send only its id, its target and any label time.")

    def micros(self, row: Row, column: str) -> int | None:
        value = row.get(column)
        if _is_null(value) or not column:
            return None
        try:
            time = instants.micros(value, self._unit)
        except OutfoldError as error:
            raise OutfoldError(f"column {column!r}: {error}") from None
        if self._unit and self._is_far_from_1970 and 0 <= time < _SECONDS_AS_MILLISECONDS:
            raise OutfoldError(
                f"column {column!r} holds {value!r}, which in the scheme's `time_unit` is {instants.iso(time)}. "
                "Send it in that unit."
            )
        return time

    def _label(self, row: Row, source: Source, known: Sequence[str]) -> Label | None:
        value, label_time = label_value(row.get(str(source.target)), source, known), source.label_time
        if value is None:
            return None
        if label_time and label_time not in row and not source.delay:
            raise _missing(label_time, row)
        return value, self.micros(row, label_time) if label_time else None

    def _id_of(self, row: Row) -> bytes:
        columns = self._spec.id
        if not columns:
            return os.urandom(8)
        texts = [*map(keys.text, map(row.get, columns))]
        if None in texts:
            raise OutfoldError(f"an event has no id in {columns[texts.index(None)]!r}. Fill it in.")
        return id_of(masking.stored_id(str(keys.key(texts)), columns, self._masked))


def order_in_feed(row: Row) -> tuple[float, bool]:
    """Within a commit the removals come first. With no commit, all rows are of one."""
    return _number(COMMIT, row.get(COMMIT)) or 0, str(row.get(CHANGE_TYPE)) not in REMOVALS


def rows_of(frame: LocalFrame, wanted: Sequence[str]) -> Iterator[Row]:
    """With those of the wanted columns that the frame has."""
    columns = {name: frame.column(name) for name in wanted if name in frame.names}
    if len(frame) and not columns:
        raise _missing(wanted[0], frame.names)
    for piece in pa.table(columns).to_batches(_ROWS_AT_A_TIME):
        for values in zip(*map(_plain, piece.columns), strict=True):
            yield dict(zip(columns, values, strict=True))


def _plain(values: pa.Array) -> Iterable[Any]:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_timestamp(values.type):
        return np.array(values).astype("datetime64[us]").tolist()
    return np.array(values) if values.type == pa.float32() else values.to_pylist()  # a float32 counts as it prints


def _value(row: Row, column: Any) -> Any:
    if column not in row:
        raise _missing(column, row)
    return row[column]


def _missing(column: str, names: Collection[str]) -> OutfoldError:
    hint = suggestion(column, map(str, names)) if names else "Add it."
    return OutfoldError(f"the rates need the column {column!r}, which is missing. {hint}")


def _is_null(value: Any) -> bool:
    return value is None or value is pd.NA or (isinstance(value, _UNEQUAL_IF_NULL) and value != value)


def _number(column: str | None, value: Any) -> float | None:
    if _is_null(value):
        return None
    try:
        number = float(_TRUTHS.get(value.lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        number = math.inf
    if abs(number) > refusals.LARGEST_NUMBER:
        raise OutfoldError(f"column {column!r} holds {value!r}, which is not a finite number. Correct it.")
    return number if number == number else None


def _trials(row: Row, column: str | None) -> float | None:
    return _count(column, _number(column, row.get(column))) if column else None


def _count(column: str | None, number: float | None) -> float:
    if number is None or not 0 <= number <= refusals.MOST_TRIALS or number % 1:
        raise OutfoldError(f"column {column!r} holds {number!r}, which is not a whole number of 0 or more. Correct it.")
    return number


def label_value(given: Any, source: Source, known: Sequence[str]) -> float | str | None:
    """A class as its text, and any other label as a number. `known` are the labels that the fit saw."""
    target, positive = source.target, source.positive
    if source.task == "multiclass" or positive is not None:
        text = keys.text(given)
        allowed = known if positive is None else sorted({*known, positive})
        if text is not None and text not in allowed and (positive is None or len(allowed) > 1):
            raise OutfoldError(f"target {target!r} holds {text!r}, which is not among {listed(allowed)}. Correct it.")
        return text if text is None or positive is None else float(text == positive)
    number = _number(target, given)
    if number is not None and source.trials:
        return _count(target, number)
    if source.task == "binary" and number not in (None, 0, 1):
        raise OutfoldError(f"target {target!r} holds {given!r}, which is not 0 or 1. Correct it.")
    return number
