"""What `audit`, `tune` and `monitor` return: checks, tables and plots, as text, JSON or one HTML page."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from outfold.core.errors import OutfoldError
from outfold.spec import Spec


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str

    def __str__(self) -> str:
        return f"{'pass' if self.passed else 'FAIL'}  {self.name}: {self.detail}"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


@dataclass(frozen=True)
class Plot:
    """Bars for each of `x`, or lines over `x` on a log scale."""

    title: str
    kind: Literal["bars", "lines"]
    x: Sequence[Any]
    series: Mapping[str, Sequence[float | None]]
    measure: str


@dataclass(frozen=True)
class Report:
    title: str
    checks: Sequence[Check]
    tables: Sequence[Table]
    plots: Sequence[Plot] = ()
    spec: Spec | None = field(default=None, repr=False)  # from `tune`: the settings that it chose

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __str__(self) -> str:
        lines = [self.title]
        for table in self.tables:
            cells = [table.columns, *([*map(shown, row)] for row in table.rows)]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            lines += ["", table.title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)]
        return "\n".join([*lines, "", *map(str, self.checks)])

    def to_dict(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "passed": self.passed,
            "checks": [*map(asdict, self.checks)],
            "tables": {table.title: table.records() for table in self.tables},
            "plots": [*map(asdict, self.plots)],
        } | ({"spec": self.spec.model_dump(mode="json")} if self.spec else {})

    def write_json(self, path: str | os.PathLike[str]) -> None:
        write_text(path, json.dumps(self.to_dict(), indent=2, ensure_ascii=False, allow_nan=False))

    def write_html(self, path: str | os.PathLike[str]) -> None:
        write_text(path, self.html())

    def html(self) -> str:
        try:
            from outfold.checks.page import render
        except ImportError as error:
            raise OutfoldError(f"an HTML report needs {error.name}. Run: pip install 'outfold[plots]'") from None
        return render(self)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise OutfoldError(f"cannot write {path}: {error.strerror}. Choose another file.") from None


def finite(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def shown(value: object) -> str:
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M:%SZ")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "-" if value is None else str(value)
    return f"{value:,.0f}" if abs(value) >= 1_000 else f"{value:.4g}"
