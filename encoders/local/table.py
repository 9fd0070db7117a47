"""A Delta table in this process, through deltalake. Its queries run in the DataFusion that deltalake holds."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import DeltaError, TableNotFoundError

from outfold.core.errors import OutfoldError
from outfold.storage import clouds, files
from outfold.storage.tables import (
    NO_DELETION_VECTORS,
    Commit,
    Frame,
    LostRaceError,
    Names,
    Properties,
    Table,
    for_delta,
    is_within_reach,
)

# deltalake makes a URL of a table's real path, and fails on these characters or reads them as an escape.
_BREAKS_A_URL = r"[\[\]|\\^]|%[0-9A-Fa-f]{2}"
# With one partition, two reads of a commit give its rows in the same order.
_IN_ORDER = {"datafusion.execution.target_partitions": "1"}
_PLAIN = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
# By default a writer that loses a race builds on the winner's commit, without looking at what that changed.
_NEXT_COMMIT_OR_NONE = CommitProperties(max_commit_retries=0)


class LocalTable(Table):
    def text(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def commit(self) -> Commit:
        log = self._find()
        return None if log is None else log.version()

    def id(self) -> str:
        return str(self._open().metadata().id)

    def columns(self, commit: Commit = None) -> list[str]:
        log = self._find() if commit is None else self._open(commit)
        return [field.name for field in log.schema().fields] if log else []

    def properties(self) -> dict[str, str]:
        log = self._find()
        if log is None:
            return {}
        properties = {key: value for key, value in log.metadata().configuration.items() if value}
        for feature in log.protocol().writer_features or ():  # which Spark shows as properties
            properties.setdefault(f"delta.feature.{feature}", "supported")
        return properties

    def files(self) -> list[str]:
        return self._open().file_uris()

    def collect(self, commit: Commit, columns: Names = ("*",), where: str = "true") -> pa.Table:
        return self.batches(commit, columns, where).read_all()

    select = collect

    def batches(self, commit: Commit, columns: Names, where: str) -> pa.RecordBatchReader:
        """A commit's rows come in the same order each time."""
        return self.query(commit, f"SELECT {', '.join(columns)} FROM delta WHERE {where}")

    def count_by(self, commit: Commit, column: str, where: str) -> dict[Any, int]:
        counts = self.query(commit, f"SELECT {column}, count(*) FROM delta WHERE {where} GROUP BY 1").read_all()
        return dict(zip(*counts.to_pydict().values(), strict=True))

    def query(self, commit: Commit, sql: str) -> pa.RecordBatchReader:
        log = self._open(commit)
        with self._explained("read"):
            rows = pa.RecordBatchReader.from_stream(QueryBuilder(_IN_ORDER).register("delta", log).execute(sql))
        # DataFusion gives text as views, which few of Arrow's functions take.
        declared, types = pa.schema(log.schema().to_arrow()), {}
        for field in rows.schema:
            is_nested = pa.types.is_nested(field.type)
            types[field.name] = declared.field(field.name).type if is_nested else _PLAIN.get(field.type, field.type)
        schema = pa.schema(types)

        def batches() -> Iterator[pa.RecordBatch]:
            with self._explained("read"):
                for batch in rows:
                    yield batch.cast(schema)

        return pa.RecordBatchReader.from_batches(schema, batches())

    def set_properties(self, properties: Properties) -> None:
        if properties:
            with self._explained("write"):
                self._open().alter.set_table_properties(dict(properties), raise_if_not_exists=False)

    def _unset_properties(self, keys: Names) -> None:
        self.set_properties(dict.fromkeys(keys, ""))  # deltalake can only empty them

    def create(self, rows: Frame, properties: Properties, partitions: Names) -> None:
        self.refuse_other_files()
        self._commit_after(None, rows, mode="error", configuration=properties, partition_by=[*partitions])

    def change(self, commit: int, rows: Frame, where: str | None) -> None:
        self._commit_after(commit, rows, mode="overwrite", predicate=where, schema_mode=None if where else "overwrite")

    def _commit_after(self, commit: Commit, rows: Frame, **options: Any) -> None:
        try:
            log = None if commit is None else self._open(commit)
            self._write(log, rows, commit_properties=_NEXT_COMMIT_OR_NONE, **options)
        except OutfoldError:
            # deltalake has one class for a lost race and for a table that it cannot write. The log tells them apart.
            if self.commit() != commit:
                raise LostRaceError from None
            raise

    def append(self, rows: Frame) -> None:
        self.refuse_other_files()
        self._write(self._find(), rows, mode="append", configuration=NO_DELETION_VECTORS)

    def replace_where(self, rows: Frame, where: str) -> None:
        self._write(self._open(), rows, mode="overwrite", predicate=where)

    def replace(self, rows: Frame, properties: Properties, partitions: Names = ()) -> None:
        def overwrite() -> None:
            # deltalake takes only Delta's own properties with the rows, and only for a new table.
            layout = {"configuration": NO_DELETION_VECTORS | for_delta(properties), "partition_by": [*partitions]}
            self._write(self._find(), rows, mode="overwrite", schema_mode="overwrite", **layout)

        self.refuse_other_files()
        self.overwrite_in_steps(overwrite, properties)

    def _refuse_unescaped_paths(self, log: DeltaTable) -> None:
        """Spark logs an é as it is. deltalake would escape it in the file's removal, and so remove nothing."""
        for path in log.get_add_actions().column("path").to_pylist():
            if not path.isascii():
                raise OutfoldError(
                    f"deltalake cannot replace rows of {self.location}, since Spark wrote a file there whose name is "
                    f"not ASCII: {path!r}. Run this on Spark, with --engine spark or OUTFOLD_ENGINE=spark."
                )

    def _write(self, log: DeltaTable | None, rows: Frame, **options: Any) -> None:
        """`log` is the table as the write builds on it, or None for a new one."""
        if log is not None and options["mode"] == "overwrite":
            self._refuse_unescaped_paths(log)
        failures: list[BaseException] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                yield from rows.to_batches() if isinstance(rows, pa.Table) else rows
            except BaseException as failure:
                failures.append(failure)
                raise

        try:
            with self._explained("write"):
                if log is None:
                    self._begin_log()
                reader = pa.RecordBatchReader.from_batches(rows.schema, batches())
                write_deltalake(log or self._uri, reader, storage_options=self._storage_options, **options)
        except Exception as error:
            raise failures[0] if failures else error from None  # deltalake keeps only the text of the rows' failure

    def _begin_log(self) -> None:
        """deltalake writes the log last. Without it, a rival or a rerun would take the files for a stranger's."""
        if self.location.local:
            (self.location.local / "_delta_log").mkdir(parents=True, exist_ok=True)
        else:
            files.write_text(f"{self.location}/_delta_log/.outfold", "begun")

    def _holds_other_files(self) -> bool:
        names = [file.name for file in files.list_files(self._uri)]
        return bool(names) and not any(name.startswith("_delta_log/") for name in names)

    def _find(self) -> DeltaTable | None:
        if self.location.local and not self.location.local.is_dir():
            _ = self._uri  # a place that can hold no table is refused before any work is done for it
            return None
        with self._explained("read"):
            try:
                return DeltaTable(self._uri, storage_options=self._storage_options)
            except TableNotFoundError:
                return None

    def _open(self, commit: Commit = None) -> DeltaTable:
        with self._explained("read"):
            return DeltaTable(self._uri, version=commit, storage_options=self._storage_options)

    @property
    def _uri(self) -> str:
        """Refuses a place that deltalake cannot reach."""
        place = self.location
        if not is_within_reach(place):
            raise OutfoldError(
                f"the embedded engine cannot open {place}, because it has no catalog and no Hadoop. Use a local path, "
                "or an s3://, abfss:// or gs:// URI, or run on Spark: pip install 'outfold[spark]'"
            )
        uri = place.local.resolve().as_posix() if place.local else place.address.uri
        if re.search(_BREAKS_A_URL if place.local else rf"{_BREAKS_A_URL}|[#?]", uri):
            raise OutfoldError(
                f"the embedded engine cannot keep a Delta table at {place}. Use a path without [ ] | ^ \\ % # and ?"
            )
        return uri

    @property
    def _storage_options(self) -> dict[str, str]:
        address = self.location.address
        return {} if address.is_local else clouds.BY_STORE[address.store].storage_options(address.host)

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        with files.explained(doing, self._uri):
            try:
                yield
            except (DeltaError, pa.ArrowInvalid) as error:
                if "File not found" in str(error):  # as it also reports a bucket that does not exist
                    raise OSError(str(error)) from None
                raise OutfoldError(
                    f"deltalake cannot {doing} {self.location}: {files.cause(error)}. If the table has a feature "
                    "that only Spark knows, run on Spark: pip install 'outfold[spark]'"
                ) from None
