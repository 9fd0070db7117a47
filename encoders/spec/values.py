"""The kinds of value that a spec holds, each with the forms in which it may be written."""

from __future__ import annotations

import math
from collections.abc import KeysView, Mapping
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer

from outfold.aggregates.outputs import MOST_TIMES, OF_VALUES, OUTPUTS
from outfold.core import instants, keys, limits
from outfold.core.errors import OutfoldError, suggestion
from outfold.core.settings import Keys, before


def as_name(value: Any) -> Any:
    """YAML reads a column called 2024 or 2024-01-31 as a number or a date, whose text is not in doubt."""
    if type(value) in (int, date):
        return str(value)
    if isinstance(value, bool | float | date):
        raise OutfoldError(f"a column is named by {value!r}, which is not text. Put the name in quotes.")
    return value


def one_or_many(value: Any) -> Any:
    if value is None:
        return ()
    if isinstance(value, set | frozenset):
        raise ValueError("A set has no order, and the columns need one. Pass a list, as from `sorted`")
    if hasattr(value, "tolist"):  # such as a pandas frame's `columns`
        value = value.tolist()
    if isinstance(value, KeysView | range) or hasattr(value, "to_list"):  # as a Polars Series has
        return list(value)
    value = as_name(value)
    return [value] if isinstance(value, str) else value


def as_pairs(mapping: Any) -> Any:
    """Which can be hashed."""
    return tuple(dict(mapping or {}).items())


def listed_settings(key: str, what: str, most: int, given: Any) -> Any:
    """One or many, of which a bare name stands for the settings with only that `key`."""
    given = one_or_many(given)
    if not isinstance(given, list | tuple):
        return given
    limits.at_most(most, len(given), what, "Split them between jobs.")
    return [{key: entry} if isinstance(as_name(entry), str) else entry for entry in given]


def as_mapping(pairs: Any) -> Keys:
    """`dict` itself has no signature, which pydantic 2.7 asks of a serializer."""
    return dict(pairs)


def _smoothing(value: Any) -> Any:
    if value == "auto":
        return value
    if isinstance(value, bool | str) or not hasattr(value, "__float__") or not 0 <= value < math.inf:
        raise ValueError("Use a number of 0 or more, or `auto`")
    return float(value)


def _duration(text: Any) -> Any:
    instants.duration(text)
    return text


def _provisional(value: Any) -> Any:
    """A regression's may be a fraction, which no level is."""
    return repr(value) if isinstance(value, float) and value % 1 else keys.text(value)


def _outputs(outputs: Any) -> Any:
    outputs = one_or_many(outputs)
    for name in outputs if isinstance(outputs, list | tuple) else ():
        if isinstance(name, str) and name in OUTPUTS and not name.startswith(OF_VALUES):
            continue
        if str(name).startswith("last_"):
            raise ValueError(f"There is no output {name!r}. The K of `last_K` is from 1 to {MOST_TIMES}")
        usual = [known for known in OUTPUTS if not known.startswith(("last_", OF_VALUES))]
        raise ValueError(f"There is no output {name!r}. {suggestion(str(name), usual)}".rstrip("."))
    return outputs


def _statistics_by_column(values: Any) -> Any:
    """Columns that are only named get the mean and the standard deviation."""
    if isinstance(values, Mapping):
        return as_pairs(values)
    names = one_or_many(values)
    if not isinstance(names, list | tuple) or any(isinstance(name, Mapping) for name in names):
        raise ValueError("Write `[amount]`, or with the statistics `{amount: [mean, std, sum]}`")
    return [(name, ("mean", "std")) for name in names]


Outputs = Annotated[tuple[str, ...], before(_outputs)]
Name = Annotated[str, Field(min_length=1), before(as_name)]
Names = Annotated[tuple[Name, ...], before(one_or_many)]
Label = Annotated[str, before(keys.text)]
Provisional = Annotated[str, before(_provisional)]
Smoothing = Annotated[float | Literal["auto"], before(_smoothing)]
Duration = Annotated[str, before(_duration)]
_Statistics = Annotated[tuple[Literal["mean", "std", "sum"], ...], Field(min_length=1), before(one_or_many)]
Values = Annotated[tuple[tuple[Name, _Statistics], ...], before(_statistics_by_column), PlainSerializer(as_mapping)]
