"""A Delta table behind one interface, which `local/table.py` fulfils with deltalake and `spark/table.py` with Spark.

Columns and conditions are given in SQL that both read alike. A name goes through `quoted` and a value through
`Table.text`, so that either can only ever be text.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeAlias

import pyarrow as pa

from outfold import sessions
from outfold.core.errors import OutfoldError
from outfold.storage import clouds
from outfold.storage.location import Location, Where

Frame: TypeAlias = Any  # an Arrow table in process, and a DataFrame on Spark
Commit = int | None  # None is the latest one, or as a result, that there is none
Names = Sequence[str]
Properties = Mapping[str, str]

# A workspace may turn them on for new tables. Deleted rows would then stay in the files, which few readers open.
NO_DELETION_VECTORS = {"delta.enableDeletionVectors": "false"}


class LostRaceError(Exception):
    """Another writer made the commit that was to be ours."""


def at(where: "Where | Table", session: "sessions.Session | None" = None) -> "Table":
    """The table at a place, whether or not it exists yet. Without a session, Spark starts only if it has to."""
    if isinstance(where, Table):
        return where
    location = Location.of(where)
    if session is None:
        session = sessions.EMBEDDED if needs_no_session(location) else sessions.get()
    if not isinstance(session, sessions.Embedded):
        from outfold.spark.table import SparkTable

        return SparkTable(location, session)
    if not find_spec("deltalake"):
        raise OutfoldError(f"{location} is a Delta table, which needs deltalake. Run: pip install 'outfold[local]'")
    from outfold.local.table import LocalTable

    return LocalTable(location, session)


def needs_no_session(location: Location) -> bool:
    """Whether deltalake will do, and no engine is asked for, nor a Spark session there already."""
    is_settled = os.environ.get("OUTFOLD_ENGINE") or sessions.is_spark_provided()
    return not is_settled and is_within_reach(location) and find_spec("deltalake") is not None


def is_within_reach(location: Location) -> bool:
    """Whether deltalake can open the place."""
    return bool(location.path) and (location.address.is_local or location.address.store in clouds.BY_STORE)


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


@dataclass
class Table(ABC):
    location: Location
    session: Any

    @property
    def is_in_process(self) -> bool:
        return isinstance(self.session, sessions.Embedded)

    @abstractmethod
    def text(self, value: str) -> str:
        """SQL for a text."""

    def among(self, expression: str, values: Iterable[str | None]) -> str:
        """SQL for whether an expression has one of these values, of which None stands for null."""
        wanted = set(values)
        texts = sorted(self.text(value) for value in wanted if value is not None)
        tests = [f"{expression} IN ({', '.join(texts)})"] if texts else []
        if None in wanted:
            tests.append(f"{expression} IS NULL")
        return any_of(tests)

    @abstractmethod
    def commit(self) -> Commit:
        """The latest commit. None if there is no Delta table here, or only a view or one that hides its history."""

    @abstractmethod
    def id(self) -> str:
        """It differs for a table that was made anew in the same place."""

    @abstractmethod
    def columns(self, commit: Commit = None) -> list[str]:
        """By default as of the latest commit, and then none if there is no table."""

    @abstractmethod
    def properties(self) -> dict[str, str]:
        """None if there is no table. A property with an empty value counts as not set."""

    @abstractmethod
    def files(self) -> list[str]:
        """The URIs of the files that hold the rows."""

    @abstractmethod
    def select(self, commit: Commit, columns: Names = ("*",), where: str = "true") -> Frame:
        """Rows as of a commit, in the engine's own kind of frame."""

    @abstractmethod
    def collect(self, commit: Commit, columns: Names, where: str) -> pa.Table:
        """The same in this process. The caller has bounded their number."""

    @abstractmethod
    def batches(self, commit: Commit, columns: Names, where: str) -> pa.RecordBatchReader:
        """The same for any number, of which only some are in memory at a time."""

    @abstractmethod
    def query(self, commit: Commit, sql: str) -> Frame:
        """Any SELECT over the name `delta`, as a Spark frame or an Arrow stream."""

    @abstractmethod
    def count_by(self, commit: Commit, column: str, where: str) -> dict[Any, int]:
        """How many rows have each of a column's few values."""

    @abstractmethod
    def set_properties(self, properties: Properties) -> None:
        """In one commit, or in none if there are none."""

    @abstractmethod
    def _unset_properties(self, keys: Names) -> None: ...

    @abstractmethod
    def create(self, rows: Frame, properties: Properties, partitions: Names) -> None:
        """Make the first commit. Raises `LostRaceError` if another writer has made it."""

    @abstractmethod
    def change(self, commit: int, rows: Frame, where: str | None) -> None:
        """Replace the rows that meet a condition, as they stood at a commit, or raise `LostRaceError`.

        With no condition it replaces all of them, and the table may gain columns.
        """

    @abstractmethod
    def append(self, rows: Frame) -> None:
        """Add rows, to a new table if there is none."""

    @abstractmethod
    def replace_where(self, rows: Frame, where: str) -> None:
        """In a table that exists, replace the rows that meet a condition. Columns are matched by name."""

    def replace_partition(self, rows: Frame, column: str, value: int | str) -> None:
        self.replace_where(rows, f"{quoted(column)} = {value if isinstance(value, int) else self.text(value)}")

    def replace_rows(self, rows: Frame) -> None:
        """Give a table other rows, perhaps with more columns. It keeps its primary key and its owner's properties."""
        self.replace(rows, {})

    @abstractmethod
    def replace(self, rows: Frame, properties: Properties, partitions: Names = ()) -> None:
        """The rows, the schema and outfold's properties. A reader sees the old rows or the new ones."""

    def overwrite_in_steps(self, overwrite: Callable[[], None], properties: Properties) -> None:
        """Our properties describe the rows, so the old ones go before the rows change and the new ones come after."""
        ours = {key: value for key, value in self.properties().items() if key.startswith("outfold.")}
        self._unset_properties(list(ours))
        before = self.commit()
        try:
            overwrite()
        except BaseException:
            with suppress(Exception):  # the first failure is the one to report
                if self.commit() == before:
                    self.set_properties(ours)
            raise
        self.set_properties(dict(properties.items() - for_delta(properties).items()))

    def refuse_other_files(self) -> None:
        """Delta would take the folder over, and a later VACUUM would delete what was there."""
        here = self.location.local
        if here and here.exists():
            is_taken = here.is_file() or (any(here.iterdir()) and not (here / "_delta_log").exists())
        else:
            is_taken = bool(self.location.path) and self._holds_other_files()
        if is_taken:
            raise OutfoldError(
                f"{self.location} holds files that are not a Delta table. Choose a new or an empty folder."
            )

    @abstractmethod
    def _holds_other_files(self) -> bool:
        """Whether there are files and no Delta log. A first write that was cut short leaves an empty log."""


def any_of(conditions: Iterable[str]) -> str:
    return f"({' OR '.join(conditions) or '1 = 0'})"


def for_delta(properties: Properties) -> dict[str, str]:
    """The properties that Delta itself acts on."""
    return {key: value for key, value in properties.items() if key.startswith("delta.")}
