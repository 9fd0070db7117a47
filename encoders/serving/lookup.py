"""`Lookup`: the rates in plain Python, for a model server with no JVM and no pyspark."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from outfold.core import keys
from outfold.core.errors import OutfoldError, suggestion
from outfold.core.names import refuse_collisions
from outfold.serving import arrow_keys
from outfold.serving.header import Header, refuse_newer
from outfold.spec import Spec, Tier

METADATA = b"outfold"

Batch = TypeVar("Batch", pd.DataFrame, pa.Table, pa.RecordBatch)


class _Tier(NamedTuple):
    columns: tuple[str, ...]
    rows: dict[str | None, int]  # each level's row in its feature's `values`


class _Feature(NamedTuple):
    names: list[str]
    tiers: list[_Tier]  # from the feature's own level up to its farthest parent
    values: np.ndarray  # a row for each level of each tier, and last for an unseen one; NaN stands for null


class Lookup:
    """Gives the same numbers as `RateTable.apply`, from the file that `export` writes."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            table = pq.ParquetFile(path).read()
        except (OSError, pa.ArrowException) as error:
            raise OutfoldError(f"cannot read {path}: {error}. Write the file with `outfold export`.") from None
        written = (table.schema.metadata or {}).get(METADATA, b"")
        if not written:
            raise OutfoldError(f"{path} holds no rates. Write the file with `outfold export`.")
        facts = json.loads(written)
        refuse_newer(facts["format"], path)
        header = Header(**facts["header"])
        self.spec: Spec = header.spec
        self.version: str | None = facts["version"]
        self._features = [_feature(header, table, feature.tiers[::-1]) for feature in header.spec.features]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Lookup:
        return cls(path)

    def encode(self, row: Mapping[str, Any]) -> dict[str, float | None]:
        """The encoded values of one row, which needs only the feature columns."""
        encoded: dict[str, float | None] = {}
        for names, tiers, values in self._features:
            found = -1
            for columns, rows in tiers:
                try:
                    found = rows.get(keys.key([keys.text(row[column]) for column in columns]), -1)
                except KeyError:
                    raise self._missing([*row]) from None
                if found >= 0:
                    break
            for name, value in zip(names, values[found].tolist(), strict=True):
                encoded[name] = value if value == value else None
        return encoded

    def apply(self, batch: Batch) -> Batch:
        """A pandas DataFrame, Arrow table or record batch, with the encoded columns added."""
        if not isinstance(batch, pd.DataFrame | pa.Table | pa.RecordBatch):
            raise OutfoldError(f"a {type(batch).__name__} is no batch. Pass pandas or Arrow, or `encode` a dict.")
        in_pandas = isinstance(batch, pd.DataFrame)
        present = [*map(str, batch.columns)] if in_pandas else batch.schema.names
        if any(present.count(column) != 1 for column in self.spec.level_columns):
            raise self._missing([name for name in present if present.count(name) == 1])
        refuse_collisions([name for feature in self._features for name in feature.names], present)
        texts = {column: arrow_keys.text(column, batch[column]) for column in self.spec.level_columns}
        encoded: dict[str, np.ndarray] = {}
        for feature in self._features:
            values = feature.values[_rows(feature.tiers, texts)]
            encoded |= dict(zip(feature.names, values.T, strict=True))
        if in_pandas:
            return pd.concat([batch, pd.DataFrame(encoded, index=batch.index)], axis=1)
        for name, column in encoded.items():
            batch = batch.append_column(name, pa.array(column, from_pandas=True))
        return batch

    def _missing(self, present: Sequence[str]) -> OutfoldError:
        absent = next(column for column in self.spec.level_columns if column not in present)
        return OutfoldError(f"the rates need one column {absent!r}, which is missing. {suggestion(absent, present)}")


def _rows(tiers: Sequence[_Tier], texts: Mapping[str, pa.Array]) -> np.ndarray:
    found = None
    for columns, rows in tiers:
        # Each distinct level is looked up once.
        levels = pc.dictionary_encode(arrow_keys.key([texts[column] for column in columns]), null_encoding="encode")
        distinct = levels.dictionary.to_numpy(zero_copy_only=False)
        here = np.fromiter(map(rows.get, distinct, [-1] * len(distinct)), np.int64)[levels.indices.to_numpy()]
        found = here if found is None else np.where(found < 0, here, found)
    assert found is not None
    return found


def _feature(header: Header, table: pa.Table, tiers: Sequence[Tier]) -> _Feature:
    added = [column for column in header.added if column.feature == tiers[0].feature]
    unseen = np.array([header.unseen(column) for column in added], dtype=float)
    indexed, blocks, start = [], [], 0
    for tier in tiers:
        rows = table.filter((pc.field("feature") == tier.feature) & (pc.field("depth") == tier.depth))
        by_class = [rows.filter(pc.field("class") == label).sort_by("level") for label in header.classes or ()]
        by_class = by_class or [rows]
        levels = by_class[0]["level"].to_numpy()
        block = np.tile(unseen, (len(levels), 1))
        for at, column in enumerate(added):
            if column.output in header.outputs_at(tier.depth):
                block[:, at] = by_class[column.class_index][column.output].to_numpy()
        indexed.append(_Tier(tier.columns, dict(zip(levels, range(start, start + len(levels)), strict=True))))
        blocks.append(block)
        start += len(levels)
    return _Feature([column.name for column in added], indexed, np.vstack([*blocks, unseen]))
