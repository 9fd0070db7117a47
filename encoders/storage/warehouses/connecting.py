"""From a URL to an open warehouse, and from its client's errors to refusals."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from outfold.core.errors import OutfoldError, listed
from outfold.storage.warehouses import urls
from outfold.storage.warehouses.base import Warehouse
from outfold.storage.warehouses.bigquery import BigQuery
from outfold.storage.warehouses.duckdb import DuckDb
from outfold.storage.warehouses.postgresql import PostgreSql
from outfold.storage.warehouses.snowflake import Snowflake

_BY_SCHEME: dict[str, type[Warehouse]] = {
    "postgresql": PostgreSql,
    "postgres": PostgreSql,
    "duckdb": DuckDb,
    "snowflake": Snowflake,
    "bigquery": BigQuery,
}


def check_url(url: str) -> None:
    """No message repeats the URL."""
    urls.refuse_secrets(url)
    if url.partition("://")[0] not in _BY_SCHEME:
        raise OutfoldError(f"a warehouse's URL starts with one of {listed(f'{scheme}://' for scheme in _BY_SCHEME)}.")


@contextmanager
def connected(url: str) -> Iterator[Warehouse]:
    """A failure in the warehouse becomes a refusal, with no secret in it. What was not committed is undone."""
    check_url(url)
    kind = _BY_SCHEME[url.partition("://")[0]]
    try:
        with closing(kind(url)) as warehouse:
            yield warehouse
    except Exception as error:
        if not type(error).__module__.startswith(kind.client_modules):
            raise
        said = str(error).strip()
        for secret in filter(None, map(os.environ.get, kind.secret_variables)):
            said = said.replace(secret, "…")
        raise OutfoldError(f"the warehouse at {url} said: {said}") from None
