"""What `audit`, `tune` and `monitor` return: checks, tables and plots, as text, JSON or one HTML page."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any

from outfold.checks.sections import Check, Plot, Table
from outfold.core.display import summary_html
from outfold.core.errors import OutfoldError
from outfold.spec import Spec
from outfold.storage.files import write_text

_SHOWN_IN_A_NOTEBOOK = 10  # failed checks


@dataclass(frozen=True)
class Report:
    """The result of `audit`, `tune` or `monitor`. Printing it shows its verdict, tables and checks.

    Parameters
    ----------
    title : str
        What was checked.
    checks : sequence
        Each has a `name`, whether it `passed`, and a `detail` that says what was measured.
    tables : sequence
        Each has a `title`, `columns` and `rows`. Its `records()` gives the rows as dictionaries.
    plots : sequence
        The figures of the HTML page.
    spec : Spec or None
        The settings that `tune` chose.
    finding : str
        What was found, in a sentence, where the checks alone do not say it.
    chart : figure or None
        The one that the page opens with. By default it is the first of the `plots`.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", features=["shop"], scheme={"column": "part"}, smoothing=1)
    >>> report = outfold.monitor(payments.select("shop"), outfold.fit(payments, spec).rates)
    >>> report.passed
    True
    >>> print(report.checks[0])
    pass  prior_share of shop: 0, with a limit of 0.2
    """

    title: str
    checks: Sequence[Check]
    tables: Sequence[Table]
    plots: Sequence[Plot] = ()
    spec: Spec | None = field(default=None, repr=False)
    finding: str = ""
    chart: Plot | None = field(default=None, repr=False)

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return not self._failed

    @property
    def _failed(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    @property
    def verdict(self) -> str:
        """The outcome in a sentence or two. If checks failed, it names the first, with its numbers."""
        failed = self._failed
        if not failed:
            return f"{self.finding} All checks passed.".strip()
        which = "namely" if len(failed) == 1 else "the first being"
        first = f"{failed[0].name}: {failed[0].detail.rstrip('.')}"
        return f"{len(failed)} of {len(self.checks)} checks failed, {which} {first}."

    def __str__(self) -> str:
        checks = "\n".join(map(str, self.checks))
        return "\n\n".join([f"{self.title}\n{self.verdict}", *map(str, self.tables), checks])

    def _repr_html_(self) -> str:
        """A notebook's summary, which needs no extra: the verdict, other failures, and the top of the first table."""
        parts = [f"<p><b>{escape(self.title)}</b><br>{escape(self.verdict)}</p>"]
        parts += [f"<div>{escape(str(check))}</div>" for check in self._failed[1:_SHOWN_IN_A_NOTEBOOK]]
        parts += [summary_html(table.title, table.columns, table.rows) for table in self.tables[:1]]
        parts.append("<p><code>print</code> shows all of the report, and <code>write_html</code> adds charts.</p>")
        return "".join(parts)

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values.

        Returns
        -------
        dict
            It holds `title`, `passed`, `verdict`, `checks`, `tables` (by title) and `plots`, and from `tune` `spec`.

        Examples
        --------
        >>> list(report.to_dict()["tables"])
        ['Measures']
        """
        plain = {
            "title": self.title,
            "passed": self.passed,
            "verdict": self.verdict,
            "checks": [asdict(check) for check in self.checks],
            "tables": {table.title: table.records() for table in self.tables},
            "plots": [asdict(plot) for plot in self.plots],
        }
        if self.spec:
            plain["spec"] = self.spec.model_dump(mode="json")
        return plain

    def write_json(self, path: str | os.PathLike[str]) -> None:
        """Write `to_dict()` as a JSON file.

        Parameters
        ----------
        path : str or path
            A path or a URI. A file that is there is replaced.

        Raises
        ------
        OutfoldError
            If the file cannot be written.

        Examples
        --------
        >>> report.write_json("monitor.json")
        """
        write_text(path, json.dumps(self.to_dict(), indent=2, ensure_ascii=False, allow_nan=False))

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write `html()` to a file.

        Parameters
        ----------
        path : str or path
            A path or a URI. A file that is there is replaced.

        Raises
        ------
        OutfoldError
            If the file cannot be written, or `outfold[plots]` is not installed.

        Examples
        --------
        >>> report.write_html("monitor.html")
        """
        write_text(path, self.html())

    def html(self) -> str:
        """The report as one page.

        Returns
        -------
        str
            HTML that holds its plots and loads nothing else.

        Raises
        ------
        OutfoldError
            If `outfold[plots]` is not installed.

        Examples
        --------
        >>> "All checks passed." in report.html()
        True
        """
        try:
            from outfold.checks.page import render
        except ImportError as error:
            raise OutfoldError(f"an HTML report needs {error.name}. Run: pip install 'outfold[plots]'") from None
        return render(self)
