"""The export: one version as a Parquet file, with the header and a checksum in its metadata. No Spark is needed."""

import json
import os
import tempfile
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow.fs import FileType, LocalFileSystem

from outfold.core.arrays import kind_of
from outfold.core.errors import OutfoldError
from outfold.formats import exports as earlier_exports
from outfold.serving.header import FORMAT, Header, refuse_newer
from outfold.serving.levels import KEY
from outfold.storage import files

METADATA = b"outfold"

_ONLY_FOR_UPDATES = ("latest", "files", "has_every_id", "masked")  # of the header's facts


class Export(NamedTuple):
    header: Header
    version: str | None
    levels: pa.Table


def schema_of(header: Header) -> pa.Schema:
    return pa.schema(KEY | dict.fromkeys(["te", *header.plan.served], pa.float64()))


def write(where: files.PathOrUri, header: Header, version: str | None, pieces: Iterable[pa.Table]) -> None:
    """The pieces have the header's schema. Only one is in memory at a time."""
    schema = schema_of(header)
    with files.replacing(where) as draft, tempfile.TemporaryDirectory(dir=draft.parent) as folder:
        # A Parquet writer takes its metadata first, so the rows wait on disk until their checksum is known.
        waiting = str(Path(folder, "rows"))
        with pa.ipc.new_stream(waiting, schema) as stream:
            for piece in pieces:
                stream.write_table(piece.combine_chunks())
        exported = {name: fact for name, fact in header.facts().items() if name not in _ONLY_FOR_UPDATES}
        facts = {"format": FORMAT, "version": version, "header": exported | {"spec": header.spec.stored()}}
        with pa.OSFile(waiting) as source:
            facts["checksum"] = _checksum(facts, schema.names, pa.ipc.open_stream(source))
            source.seek(0)
            signed = schema.with_metadata({METADATA: json.dumps(facts)})
            with pq.ParquetWriter(draft, signed, compression="ZSTD") as writer:
                for batch in pa.ipc.open_stream(source):
                    writer.write_batch(batch)


def lasting_name(where: files.PathOrUri) -> str:
    """One that a change of the working folder does not affect."""
    written = os.fspath(where)
    return os.path.abspath(written) if os.path.isfile(written) else written


def stamp(where: files.PathOrUri) -> object:
    """Something that changes when the file is replaced."""
    store, path = files.file_system(where)
    with files.explained("read", where):
        file = store.get_file_info(path)
        if file.type == FileType.Directory:
            raise OutfoldError(
                f"{where} is a folder, and Lookup reads one file. If it is a rate table, write that file with "
                f"`outfold export --rates {where} --output rates.parquet`, or use `outfold.load(...).lookup()`."
            )
        inode = os.stat(path).st_ino if isinstance(store, LocalFileSystem) else None
    return file.size, file.mtime_ns, inode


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
    if expected is not None and expected != _checksum(facts, levels.column_names, levels.to_batches()):
        raise _damaged(source, "its rows or its header do not match its checksum")
    header = Header.read(facts["header"]["spec"], facts["header"])
    if expected is None and (fault := next(earlier_exports.faults(file, header, levels), None)):
        raise _damaged(source, fault)
    return Export(header, facts["version"], levels)


def _damaged(source: Any, reason: str) -> OutfoldError:
    return OutfoldError(
        f"{source} is damaged, or is no export: {reason}. Copy it again, or write it with `outfold export`."
    )


def _checksum(facts: object, names: list[str], batches: Iterable[pa.RecordBatch]) -> str:
    """SHA-256 of the values in their order. It does not depend on how they are compressed or cut into pieces."""
    parts = {name: [sha256(), sha256(), sha256()] for name in names}
    for batch in batches:
        for name, (nulls, values, text) in parts.items():
            nulls.update(np.asarray(batch[name].is_null()).data)
            present = batch[name].drop_null()
            if kind_of(present.type) == "text":
                values.update(np.asarray(pc.binary_length(present), "<i4").data)
                as_one_list = pa.ListArray.from_arrays([0, len(present)], present.cast(pa.binary()))
                text.update(pc.binary_join(as_one_list, b"")[0].as_buffer())
            else:
                values.update(np.asarray(present, "<f8").data)
    columns = {name: [part.hexdigest() for part in of_column] for name, of_column in parts.items()}
    return sha256(json.dumps([facts, columns], sort_keys=True).encode()).hexdigest()
