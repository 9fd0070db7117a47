"""How a feature's numbers are cut into bins: at fixed edges, or into so many quantiles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.spec.values import as_mapping, as_name

Binning = int | tuple[float, ...]


def by_column(columns: Any, bins: Any) -> tuple[Any, Any]:
    """A feature's `columns` and `bins`, with the bins as a mapping however they were written."""
    if not isinstance(columns, list | tuple):
        return columns, bins
    if bins is not None and not isinstance(bins, Mapping):
        if len(columns) != 1:
            raise OutfoldError("a cross must say which column its `bins` are for. Write `bins: {amount: 16}`.")
        bins = {columns[0]: bins}
    inline = [each for each in columns if isinstance(each, Mapping)]
    if any({*each} != {"column", "bins"} for each in inline):
        raise OutfoldError("one of a cross's `columns` is a name, or has `column` with `bins` or with `split`.")
    names = [each["column"] if isinstance(each, Mapping) else each for each in columns]
    return names, {each["column"]: each["bins"] for each in inline} | dict(bins or {})


def _pairs(bins: Any) -> Any:
    return tuple((as_name(column), _binning(each)) for column, each in dict(bins or {}).items())


def _binning(value: Any) -> Binning:
    if isinstance(value, Integral) and 2 <= int(value) <= limits.BINS:
        return int(value)
    edges = [*value] if hasattr(value, "__len__") else []
    are_finite = all(isinstance(edge, Real) and not isinstance(edge, bool) and math.isfinite(edge) for edge in edges)
    if not (0 < len(edges) < limits.BINS and are_finite and edges == sorted({*edges})):
        raise ValueError(f"Use a count of 2 to {limits.BINS}, or a list of rising finite edges that makes no more")
    return tuple(float(edge) + 0.0 for edge in edges)


Bins = Annotated[tuple[tuple[str, Binning], ...], BeforeValidator(_pairs), PlainSerializer(as_mapping)]
