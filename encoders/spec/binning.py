"""How a feature's numbers are cut into bins: at fixed edges, or into so many quantiles."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from outfold.core import limits
from outfold.spec.values import Name, as_mapping, as_pairs

Binning = int | tuple[float, ...]


def _binning(value: Any) -> Binning:
    if isinstance(value, Integral) and 2 <= int(value) <= limits.BINS:
        return int(value)
    edges = [*value] if hasattr(value, "__len__") else []
    are_finite = all(isinstance(edge, Real) and not isinstance(edge, bool) and math.isfinite(edge) for edge in edges)
    if not (0 < len(edges) < limits.BINS and are_finite and edges == sorted({*edges})):
        raise ValueError(f"Use a count of 2 to {limits.BINS}, or a list of rising finite edges that makes no more")
    return tuple(float(edge) + 0.0 for edge in edges)


_Checked = Annotated[Binning, BeforeValidator(_binning)]
Bins = Annotated[tuple[tuple[Name, _Checked], ...], BeforeValidator(as_pairs), PlainSerializer(as_mapping)]
