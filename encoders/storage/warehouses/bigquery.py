"""BigQuery, through Google's own client and its REST API alone."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sqlglot import exp

from outfold.core.errors import OutfoldError
from outfold.storage import sql_names
from outfold.storage.warehouses.base import Change, Rows
from outfold.storage.warehouses.deadlines import within
from outfold.storage.warehouses.uploading import OVERTAKEN, UploadingWarehouse

_EMULATOR = "BIGQUERY_EMULATOR_HOST"
_LIFE_OF_A_WAITING_TABLE = timedelta(days=1)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0  # seconds between two looks at a job


class BigQuery(UploadingWarehouse):
    dialect = extra = "bigquery"
    client_modules = ("google.", "requests.", "urllib3.")

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._project, self._dataset = parts.netloc, parts.path.strip("/")
        if not (self._project and self._dataset) or "/" in self._dataset:
            raise OutfoldError("write BigQuery's URL as bigquery://project/dataset.")
        self._read_options(url)
        self._api = self._driver("google.cloud.bigquery")
        self._errors = self._driver("google.api_core.exceptions")
        nobody = options = None
        if endpoint := os.environ.get(_EMULATOR):  # which is sent no credentials, and none are looked for
            nobody = self._driver("google.auth.credentials").AnonymousCredentials()
            options = {"api_endpoint": endpoint if "://" in endpoint else f"http://{endpoint}"}
        self._client = self._api.Client(self._project, nobody, client_options=options)

        # Left alone, the client waits for an answer without end, and retries for ten minutes.
        self._bounded = {"timeout": self._brief, "retry": self._api.DEFAULT_RETRY.with_deadline(self._brief)}

    def execute(self, statement: str) -> Any:
        """Gives the finished job. One that fails is not started again, which the client would do for 40 minutes."""
        limited = self._api.QueryJobConfig(job_timeout_ms=1_000 * self._timeout)
        job = self._client.query(statement, limited, job_retry=None, **self._bounded)
        self._wait_for(job)
        return job

    def _wait_for(self, job: Any) -> None:
        deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE
        while not job.done(**self._bounded):
            if time.monotonic() > deadline:
                job.cancel(**self._bounded)
                raise OutfoldError(
                    f"BigQuery's job {job.job_id} took more than {self._timeout} s, and was asked to stop. Publish "
                    "again, with a longer `?timeout=` in the URL if it needs one."
                )
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        if job.error_result:
            raise self._errors.GoogleAPIError(job.error_result.get("message"))

    def query(self, statement: str) -> Rows:
        return [row.values() for row in self.execute(statement).result(job_retry=None, **self._bounded)]

    def resolve(self, name: str) -> exp.Table:
        table = super().resolve(name)
        table.set("db", sql_names.identifier(table.db or self._dataset))
        try:
            self._client.get_dataset(self._api.DatasetReference(self._project, table.db), **self._bounded)
        except self._errors.NotFound:
            raise OutfoldError(f"the project {self._project} has no dataset {table.db!r}. Create it first.") from None
        return table

    def _reference(self, table: exp.Table) -> Any:
        return self._api.DatasetReference(self._project, table.db).table(table.name)

    def find_columns(self, table: exp.Table) -> list[str]:
        try:
            return [field.name.lower() for field in self._read_schema(table)]
        except self._errors.NotFound:
            return []

    def _read_schema(self, table: exp.Table) -> Any:
        return self._client.get_table(self._reference(table), **self._bounded).schema

    @contextmanager
    def _waiting_table(self, like: exp.Table) -> Iterator[exp.Table]:
        waiting = sql_names.beside(like, f"{like.name}_loading_{uuid.uuid4().hex[:8]}")
        described = self._api.Table(self._reference(waiting), self._read_schema(like))
        described.expires = datetime.now(timezone.utc) + _LIFE_OF_A_WAITING_TABLE
        self._client.create_table(described, exists_ok=True, **self._bounded)  # as it does if a request is retried
        try:
            yield waiting
        finally:
            with suppress(Exception):  # it expires, and the caller must hear how the change ended
                self._client.delete_table(described, **self._bounded)

    def _upload(self, file: Path, table: exp.Table) -> None:
        appending = self._api.LoadJobConfig(source_format="PARQUET", write_disposition="WRITE_APPEND")

        def send() -> Any:
            with file.open("rb") as rows:
                target = self._reference(table)
                return self._client.load_table_from_file(rows, target, job_config=appending, timeout=self._timeout)

        self._wait_for(within(self._timeout, send))

    def _commit(self, change: Change, statements: list[str]) -> None:
        """BigQuery rolls back a script that fails, and cancels one of two that change a table at once."""
        verdict = f"CASE WHEN COUNT(*) = 0 THEN ERROR({self._text(OVERTAKEN)}) ELSE 0 END"
        checking = f"SELECT {verdict} FROM {self._written(change.table)} WHERE {change.last_writer}"
        script = ["BEGIN TRANSACTION", checking, *statements, "COMMIT TRANSACTION"]
        self.execute(";\n".join(script))

    def close(self) -> None:
        self._client.close()
