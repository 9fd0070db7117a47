"""The export: one version as a Parquet file, with the header and a checksum in its metadata. No Spark is needed."""

import hashlib
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from outfold.core.errors import OutfoldError
from outfold.serving.header import Header, refuse_newer
from outfold.serving.stored_spec import format_for
from outfold.storage import files

METADATA = b"outfold"

_KEY_COLUMNS = {"feature": pa.string(), "depth": pa.int32(), "level": pa.string(), "class": pa.string()}
# What the first release's reader demands, the `sample` by which Lookup knows the training rows, and format 2's own.
_EXPORTED_FACTS = {
    *("spec", "cut", "fitted_at", "backfill", "labels", "origin", "kinds", "batches", "sizes", "m", "priors"),
    *("sample", "outlines", "parts", "edges"),
}
_COMPRESSION = "ZSTD"


class Export(NamedTuple):
    header: Header
    version: str | None
    levels: pa.Table


def schema_of(header: Header) -> pa.Schema:
    return pa.schema(_KEY_COLUMNS | dict.fromkeys(["te", *header.spec.outputs], pa.float64()))


def write(where: files.PathOrUri, header: Header, version: str | None, pieces: Iterable[pa.Table]) -> None:
    """Only one piece is in memory at a time."""
    schema = schema_of(header)
    exported = header.model_dump(mode="json", include=_EXPORTED_FACTS)
    facts = {"format": format_for(header.spec), "version": version, "header": exported}
    checksum = _Checksum(schema)
    with files.replacing(where) as draft, tempfile.TemporaryDirectory(dir=draft.parent) as folder:
        # A Parquet writer takes its metadata first, so the rows wait on disk until their checksum is known.
        waiting = str(Path(folder, "rows"))
        with pa.ipc.new_stream(waiting, schema) as stream:
            for piece in pieces:
                rows = piece.cast(schema).combine_chunks()
                checksum.add(rows)
                stream.write_table(rows)
        signed = schema.with_metadata({METADATA: json.dumps(facts | {"checksum": checksum.with_facts(facts)})})
        with pa.OSFile(waiting) as source, pq.ParquetWriter(draft, signed, compression=_COMPRESSION) as writer:
            for batch in pa.ipc.open_stream(source):
                writer.write_batch(batch)


def read(source: Any) -> Export:
    """From a path, a URI or an open binary file. Refuses a file that is not as it was written."""
    opened = pa.BufferReader(files.read_bytes(source)) if isinstance(source, str | os.PathLike) else source
    try:
        return _read_checked(pq.ParquetFile(opened), source)
    except (OSError, pa.ArrowException, ValueError, KeyError, TypeError, AttributeError) as error:
        # A flipped bit can surface in the Parquet reader, the JSON parser or the header's validation.
        raise _damaged(source, f"reading it failed with {type(error).__name__}: {str(error)[:200].strip()}") from None


def _read_checked(file: pq.ParquetFile, source: Any) -> Export:
    written = (file.schema_arrow.metadata or {}).get(METADATA)
    if not written:
        raise OutfoldError(f"{source} holds no rates. Write the file with `outfold export`.")
    facts = json.loads(written)
    refuse_newer(facts["format"], source)
    levels = file.read()
    levels.validate(full=True)
    expected = facts.pop("checksum", None)
    if expected is not None:
        checksum = _Checksum(levels.schema)
        checksum.add(levels)
        if checksum.with_facts(facts) != expected:
            raise _damaged(source, "its rows or its header do not match its checksum")
    header = Header(**facts["header"])
    if expected is None:
        fault = next(_faults_without_a_checksum(file, header, levels), None)
        if fault:
            raise _damaged(source, fault)
    return Export(header, facts["version"], levels)


def _damaged(source: Any, reason: str) -> OutfoldError:
    return OutfoldError(
        f"{source} is damaged, or is no export: {reason}. Copy it again, or write it with `outfold export`."
    )


class _Checksum:
    """SHA-256 of the values in their order. It does not depend on how they are compressed or cut into pieces."""

    def __init__(self, schema: pa.Schema) -> None:
        self._parts = {name: [hashlib.sha256() for _ in ("nulls", "values", "text")] for name in schema.names}

    def add(self, rows: pa.Table) -> None:
        for name, (nulls, values, text) in self._parts.items():
            for chunk in rows[name].chunks:
                nulls.update(chunk.is_null().to_numpy(zero_copy_only=False))
                present = chunk.drop_null()
                if pa.types.is_string(chunk.type) or pa.types.is_large_string(chunk.type):
                    values.update(pc.binary_length(present).to_numpy().astype("<i4"))
                    text.update(_concatenated(present))
                else:
                    values.update(present.to_numpy().astype("<f8"))

    def with_facts(self, facts: Mapping[str, Any]) -> str:
        columns = {}
        for name, parts in self._parts.items():
            columns[name] = [part.hexdigest() for part in parts]
        return hashlib.sha256(json.dumps([facts, columns], sort_keys=True).encode()).hexdigest()


def _concatenated(texts: pa.Array) -> pa.Buffer:
    as_one_list = pa.ListArray.from_arrays([0, len(texts)], texts.cast(pa.binary()))
    return pc.binary_join(as_one_list, b"")[0].as_buffer()


def _faults_without_a_checksum(file: pq.ParquetFile, header: Header, levels: pa.Table) -> Iterator[str]:
    """What can be checked in an export of the first release: that its rows are those that its header counts."""
    by_tier = ["feature", "depth", "class"]
    distinct = pc.CountOptions(mode="all")
    counted = levels.group_by(by_tier).aggregate([("level", "count_distinct", distinct)]).to_pylist()
    found = Counter({(row["feature"], row["depth"], row["class"]): row["level_count_distinct"] for row in counted})
    if found.total() != len(levels):
        yield "it holds a level twice"
    for tier in header.spec.tiers:
        counts = {found.pop((tier.feature, tier.depth, label), 0) for label in header.classes or [None]}
        fitted = header.size(tier)[0]
        # `forget` removes levels and leaves the header's count. But a Parquet file can lose rows only by being
        # written again, so fewer levels are accepted from a file that still has the exporter's compression.
        is_short = min(counts) < fitted and not _has_own_compression(file)
        if len(counts) > 1 or max(counts) > fitted or is_short:
            yield f"it holds {min(counts):,} levels of {tier.feature!r}, and its header counts {fitted:,}"
    if found:
        yield "it holds levels of a feature or class that its header lacks"


def _has_own_compression(file: pq.ParquetFile) -> bool:
    return file.num_row_groups > 0 and file.metadata.row_group(0).column(0).compression == _COMPRESSION
