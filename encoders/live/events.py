"""An event: all that is known of one id. It is read from a row, checked, and merged with its earlier self."""

import json
import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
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
_FLOATS = (float, np.floating)
_ROWS_AT_A_TIME = 10_000
_SECONDS_AS_MILLISECONDS = 53 * DAY  # any time in seconds up to the year 2111, if it is read as milliseconds
_LONG_AFTER_1970 = 3_650 * DAY


class Event(NamedTuple):
    time: int
    parts: Sequence[Part] | None  # for each level column. A label that came without its row has none
    labels: Sequence[Label | None]  # for each of `Setup.measured`
    weight: float = 1.0
    trials: Sequence[float | None] = ()  # for each of those, if any has them
    origin: int = OBSERVED
    counted: int = 0  # a bit for each of the plan's sources whose sums in the version hold it, known only by its id
    changed_at: int = 0  # by the table's commit or else by the clock, if it has changed or came from a change feed
    confirmed: int = 0  # when the last version that held it was fitted
    removals: Sequence["Event"] = ()  # the row as it stood each time that it was removed, oldest first
    as_sent: "Event | None" = None  # what was observed of it, if the version says otherwise. A rollback needs that

    @property
    def content(self) -> tuple[Any, ...]:
        """The fields that a row brings."""
        return self[:5]

    def followed_by(self, later: "Event") -> "Event":
        """The row that was sent last, with the labels that stand."""
        row = self if later.parts is None else later
        return Event(row.time, row.parts, list(map(standing, self.labels, later.labels)), row.weight, row.trials)

    @property
    def counting(self) -> "Event | None":
        """Itself, if it is a row that stands."""
        return None if self.parts is None or self.origin == DELETED else self

    @property
    def is_waiting(self) -> bool:
        return self.parts is None and self.origin != DELETED

    def to_json(self) -> bytes:
        return _as_json(self if any(self[6:]) else self[:6]).encode()

    @classmethod
    def from_json(cls, written: bytes) -> "Event":
        return cls._with_tuples(json.loads(written))

    @classmethod
    def _with_tuples(cls, fields: Any) -> "Event":
        """JSON has only lists, and an event must equal its earlier self."""
        event = cls(*fields)
        labels = [label and (label[0], label[1]) for label in event.labels]
        removals = tuple(map(cls._with_tuples, event.removals))
        as_sent = event.as_sent and cls._with_tuples(event.as_sent)
        return event._replace(labels=labels, trials=tuple(event.trials), removals=removals, as_sent=as_sent)


_as_json = json.JSONEncoder(separators=(",", ":")).encode


def id_of(key: str) -> bytes:
    """The hash by which the state knows its counted ids."""
    return xxh64_digest(key.encode(errors="surrogatepass"), SPARKS_SEED)


class Reader:
    """Reads rows by the rules of a fit."""

    def __init__(self, setup: Setup) -> None:
        header = setup.header
        plan, spec = header.plan, header.spec
        self._id, self._weight, self._matchers = spec.id, spec.weight, setup.matchers
        self._targets = [(source, header.of(source).labels) for source in plan.targets]
        self._measured = setup.measured
        self._values = [source.value for source in setup.measured if source.value]
        self._has_trials = any(source.trials for source in plan.targets)
        self._features = set(plan.level_columns) - {*spec.id, *plan.label_columns}
        self._masked = header.masked if entries.keeps_open_rows(plan) else {}  # a counted id's hash is never masked
        self._lists, self._unit = plan.lists, spec.scheme.micros_per_unit
        self._is_far_from_1970 = setup.start > _LONG_AFTER_1970  # unlike a clock that counts from its own start
        self.time = spec.scheme.columns["time"] if spec.scheme.has_cut else None
        self._others = [name for name in plan.input_columns if name not in spec.id]
        self.columns = [*spec.id, *self._others, CHANGE_TYPE, COMMIT, _COMMIT_TIME]

    def parts(self, row: Row) -> list[Part]:
        parts: list[Part] = []
        for column, matcher in self._matchers.items():
            if column not in row:
                raise _missing(column, row)
            if column in self._lists:
                parts.append(matcher.items(row[column], self._lists[column]))
            elif matcher.edges is None:
                parts.append(matcher.text(row[column]))
            else:
                matcher.text(row[column])  # which refuses a word
                number = bins.number(row[column])
                parts.append(number if number == number else None)  # the next version's edges may differ
        return parts

    def time_of(self, row: Row) -> int | None:
        return self._micros(row, self.time) if self.time else None

    def event(self, row: Row, now: int) -> tuple[bytes, Event]:
        """With its id, which is drawn at random if the spec has none."""
        change = row.get(CHANGE_TYPE)
        if _is_null(change):
            return self._id_of(row), self._event(row, now)
        if change not in _ORIGINS:
            raise OutfoldError(f"{CHANGE_TYPE!r} holds {change!r}, which is not among {listed(_ORIGINS)}. Correct it.")
        origin, changed_at = _ORIGINS[change], self._micros(row, _COMMIT_TIME) or 0
        if origin != OBSERVED and not self._id:
            raise OutfoldError(f"with no `id` in the spec, a row that is marked {change!r} cannot be found. Add one.")
        no_labels = [None] * len(self._measured)
        if origin == DELETED and all(_is_null(row.get(name)) for name in self._others):
            return self._id_of(row), Event(now, None, no_labels, origin=DELETED, changed_at=changed_at)

        event = self._event(row, now)._replace(changed_at=changed_at)
        if event.parts is None and change == "delete":
            raise OutfoldError("a label alone cannot be deleted. Send its row as an `update_postimage` without it.")
        if event.parts is None:  # in a table of labels, a label's new value follows its old one
            return self._id_of(row), event._replace(labels=no_labels) if origin == DELETED else event
        return self._id_of(row), event._replace(origin=origin)

    def _event(self, row: Row, now: int) -> Event:
        time = self.time_of(row)
        labels = [self._label(row, source, known) for source, known in self._targets]
        if self._is_only_a_label(row, time):
            self.refuse_misspelled(row)
            arrivals = [label[1] for label in labels if label and label[1] is not None]
            return Event(max(arrivals, default=now), None, labels + [None] * len(self._values))

        if self.time and time is None:
            raise OutfoldError(f"an event has no time in {self.time!r}, so it has no cut. Fill it in.")
        for column in self._values:
            if column not in row:
                raise _missing(column, row)
            labels.append((_number(column, row[column]), None))  # so that a null too replaces the one before
        weight = _weight(row, self._weight) if self._weight else 1.0
        trials = tuple(_trials(row, source) for source in self._measured) if self._has_trials else ()
        return Event(now if time is None else time, self.parts(row), labels, weight, trials)

    def refuse_misspelled(self, names: Collection[str]) -> None:
        """A row that has none of the features is taken for a late label, so it must not look like a new row."""
        if not (self._features and self._features.isdisjoint(names)):
            return
        if CHANGE_TYPE in names and not any(name in names for name in self._others):  # ids to delete
            return
        unknown = [name.lower() for name in map(str, names) if name not in self.columns]
        has_label = any(source.target in names for source, _ in self._targets)
        could_be_new = not self.time or self.time in names
        is_near = any(get_close_matches(feature.lower(), unknown) for feature in self._features)
        if not has_label or is_near or (unknown and could_be_new):
            missing = _missing(min(self._features, key=self.columns.index), names)
            raise OutfoldError(f"{missing} If this is a late label, send only its id, its target and any label time.")

    def _micros(self, row: Row, column: str) -> int | None:
        value = row.get(column)
        if _is_null(value):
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
        value = label_value(row.get(str(source.target)), source, known)
        if value is None:
            return None
        if not source.label_time:
            return value, None
        if source.label_time not in row and not source.delay:
            raise _missing(source.label_time, row)
        return value, self._micros(row, source.label_time)

    def _is_only_a_label(self, row: Row, time: int | None) -> bool:
        """In a table of both rows and labels, a label has nulls for its time and its features."""
        if not (self._id and self._features and self._targets):
            return False
        if self.time and time is None:
            return all(_is_null(row.get(name)) for name in self._features)
        return self._features.isdisjoint(row)

    def _id_of(self, row: Row) -> bytes:
        if not self._id:
            return os.urandom(8)
        texts = [keys.text(row.get(name)) for name in self._id]
        if None in texts:
            raise OutfoldError(f"an event has no id in {self._id[texts.index(None)]!r}. Fill it in.")
        return id_of(masking.stored_id(str(keys.key(texts)), self._id, self._masked))


def in_order_of_commits(rows: Iterable[Row]) -> list[Row]:
    """Within a commit the removals come first, and the others stay as they were sent. With no commit, all are one."""
    return sorted(
        rows, key=lambda row: (_number(COMMIT, row.get(COMMIT)) or 0, str(row.get(CHANGE_TYPE)) not in REMOVALS)
    )


def rows_of(frame: LocalFrame, wanted: Sequence[str]) -> Iterator[dict[str, Any]]:
    """With those of the wanted columns that the frame has."""
    columns = {name: frame.column(name) for name in wanted if name in frame.names}
    if len(frame) and not columns:
        raise _missing(wanted[0], frame.names)
    for start in range(0, len(frame), _ROWS_AT_A_TIME):
        values = [_plain(column[start : start + _ROWS_AT_A_TIME]) for column in columns.values()]
        for of_row in zip(*values, strict=True):
            yield dict(zip(columns, of_row, strict=True))


def _plain(values: pa.Array) -> list[Any]:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_timestamp(values.type):
        return values.to_numpy(zero_copy_only=False).astype("datetime64[us]").tolist()
    if values.type == pa.float32():  # which counts as it prints
        return list(values.to_numpy(zero_copy_only=False))
    return values.to_pylist()


def _missing(column: str, names: Collection[str]) -> OutfoldError:
    hint = suggestion(column, map(str, names)) if names else "Add it."
    return OutfoldError(f"the rates need the column {column!r}, which is missing. {hint}")


def _is_null(value: Any) -> bool:
    if isinstance(value, np.datetime64):
        return bool(np.isnat(value))
    return value is None or value is pd.NA or value is pd.NaT or (isinstance(value, _FLOATS) and value != value)


def _number(column: str, value: Any) -> float | None:
    if _is_null(value):
        return None
    try:
        number = float(_TRUTHS.get(value.lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        number = math.inf
    if abs(number) > refusals.LARGEST_NUMBER:
        raise OutfoldError(f"column {column!r} holds {value!r}, which is not a finite number. Correct it.")
    return number if number == number else None


def _weight(row: Row, column: str) -> float:
    weight = _number(column, row.get(column))
    if weight is None or weight < 0:
        raise OutfoldError(f"weight {column!r} is {row.get(column)!r}, and not a number of 0 or more. Correct it.")
    return weight


def _trials(row: Row, source: Source) -> float | None:
    return _count(source.trials, _number(source.trials, row.get(source.trials))) if source.trials else None


def _count(column: str, number: float | None) -> float:
    if number is None or not 0 <= number <= refusals.MOST_TRIALS or not number.is_integer():
        raise OutfoldError(f"column {column!r} holds {number!r}, which is not a whole number of 0 or more. Correct it.")
    return number


def label_value(given: Any, source: Source, known: Sequence[str]) -> float | str | None:
    """A class as its text, and any other label as a number. `known` are the labels that the fit saw."""
    target = str(source.target)
    if source.task == "multiclass" or source.positive is not None:
        text = keys.text(given)
        allowed = known if source.positive is None else sorted({*known, source.positive})
        if text is not None and text not in allowed and (source.positive is None or len(allowed) > 1):
            raise OutfoldError(f"target {target!r} holds {text!r}, which is not among {listed(allowed)}. Correct it.")
        return text if text is None or source.positive is None else float(text == source.positive)
    number = _number(target, given)
    if number is not None and source.trials:
        return _count(target, number)
    if source.task == "binary" and number not in (None, 0, 1):
        raise OutfoldError(f"target {target!r} holds {given!r}, which is not 0 or 1. Correct it.")
    return number
