"""What `publish` asks of any warehouse."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import pyarrow as pa
from sqlglot import exp

from outfold.core.errors import OutfoldError
from outfold.storage import sql_names
from outfold.storage.sql_names import text

Rows = list[Any]  # the tuples that a query gives


class Change(NamedTuple):
    """What one transaction does to a table, in the order of the fields."""

    table: exp.Table
    last_writer: str  # picks a row that every change replaces. If it is gone, another writer has come between
    deleting: str | None
    rows: Iterable[pa.RecordBatchReader]  # each can be read only until the next is asked for
    finishing: list[str]
    creating_view: str | None


class Warehouse(ABC):
    """One connection. A subclass opens it from a URL, and overrides what its warehouse does differently."""

    dialect: str
    extra: str
    client_modules: tuple[str, ...]
    """How the names of the modules start whose errors mean that the warehouse has failed, and not outfold."""
    secret_variables: Sequence[str] = ()
    holds_nul = True
    """Whether its text can hold the character NUL."""

    @abstractmethod
    def __init__(self, url: str) -> None: ...

    @abstractmethod
    def apply(self, change: Change) -> None:
        """Readers see all of the change or none of it."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def query(self, statement: str) -> Rows: ...

    def execute(self, statement: str) -> None:
        self.query(statement)

    def _text(self, value: str) -> str:
        return self._written(text(value))

    def _driver(self, module: str) -> Any:
        try:
            return import_module(module)
        except ImportError:
            raise OutfoldError(f"that warehouse needs its driver. Run: pip install 'outfold[{self.extra}]'") from None

    def _written(self, tree: exp.Expr) -> str:
        return sql_names.written(tree, self.dialect)

    def lock(self, table: exp.Table) -> None:  # noqa: B027
        """Keep other writers of the table waiting until the change is applied, where a warehouse can."""

    def resolve(self, name: str) -> exp.Table:
        table = sql_names.table(name)
        if table.catalog:
            raise OutfoldError(
                f"{name!r} names a database, which the URL does already. Write `table` or `schema.table`."
            )
        return table

    def find_columns(self, table: exp.Table) -> list[str]:
        """Of a table or a view, in lower case. There are none if it does not exist."""
        listing = f"SELECT column_name FROM information_schema.columns WHERE {self._is_listing_of(table)}"
        return [name.lower() for (name,) in self.query(f"{listing} ORDER BY ordinal_position")]

    def _is_listing_of(self, table: exp.Table) -> str:
        schema = self._listed(table.args["db"]) if table.db else "CURRENT_SCHEMA()"
        return f"table_name = {self._listed(table.this)} AND table_schema = {schema}"

    def _listed(self, name: exp.Identifier) -> str:
        return self._text(sql_names.stored_name(name, self.dialect))

    def is_same(self, name: str, other: str) -> bool:
        """Whether two names of the form `table` or `schema.table` mean the same here."""
        first, second = (
            [sql_names.as_compared(part, self.dialect) for part in whole.split(".")] for whole in (name, other)
        )
        return first == second

    def full_name(self, view: str, table: exp.Table) -> str:
        """Of a view that was recorded as the table's, in the form that `resolve` gives."""
        return view

    def named_in_view(self, table: exp.Table, view: exp.Table) -> exp.Table:
        """The name by which the view reads the table."""
        return table
