"""`Lookup`: the rates in plain Python, for a model server with no JVM and no pyspark.

Users' pickles name `Lookup`, `_Feature` and `_Tier` in this module, so those keep their names and their fields.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import keys
from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.core.local_frames import LocalFrame
from outfold.core.names import refuse_collisions, repeated
from outfold.serving import arrow_keys, export_file, matching
from outfold.serving.coverage import Coverage
from outfold.serving.header import Header
from outfold.serving.matching import Fit, Matcher
from outfold.serving.stored_spec import read_spec
from outfold.serving.training_rows import LEAKS, TrainingRows
from outfold.spec import Spec, Tier
from outfold.spec.plan import Aggregate, OutputColumn, Plan
from outfold.storage.files import PathOrUri

Batch = TypeVar("Batch")

_UNSEEN = -1  # the last row of a feature's `values`


class _Tier(NamedTuple):
    columns: tuple[str, ...]
    rows: dict[str | None, int]  # each level's row in its feature's `values`


class _Feature(NamedTuple):
    names: list[str]
    tiers: list[_Tier]  # from the feature's own level up to its farthest parent
    values: np.ndarray  # a row for each level of each tier, and last for an unseen one; NaN stands for null


@runtime_checkable
class _Exportable(Protocol):
    """A `RateTable`, which this module cannot name without importing Spark."""

    def __outfold_export__(self) -> export_file.Export: ...


class Lookup:
    """One version of the rates in memory, which gives the same numbers as `RateTable.apply` and needs no Spark.

    Parameters
    ----------
    path : str, path or RateTable
        The file that `RateTable.export` wrote, as a path or a URI, or else the rate table itself.

    Attributes
    ----------
    spec : Spec
        The spec of the fit.
    version : str or None
        The version's name, if it was exported from a stored table.

    Raises
    ------
    OutfoldError
        If the file is missing, is damaged, or needs a later release of outfold.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", features="shop", scheme={"column": "part"}, smoothing=2)
    >>> outfold.fit(payments, spec).rates.export("rates.parquet")
    >>> lookup = outfold.Lookup("rates.parquet")
    """

    def __init__(self, path: PathOrUri | _Exportable) -> None:
        header, version, levels = path.__outfold_export__() if isinstance(path, _Exportable) else export_file.read(path)
        self.spec: Spec = header.spec
        self.version: str | None = version
        self._features = [_indexed(header, aggregate, levels) for aggregate in header.plan.aggregates.values()]
        self._fits = [Fit.of(header, column) for column in header.plan.level_columns]
        self._training = [TrainingRows.of(header, source) for source in header.plan.targets]
        self._prepare_matchers()

    def encode(self, row: Mapping[str, Any]) -> dict[str, float | None]:
        """Encode one row.

        Parameters
        ----------
        row : mapping
            The row's values by column. Only the feature columns are needed.

        Returns
        -------
        dict
            The encoded values by the name of their column.

        Raises
        ------
        OutfoldError
            If a feature column is missing, or holds a value that can be no level, such as a fraction.

        Examples
        --------
        >>> lookup.encode({"shop": "a"})
        {'shop_te': 0.875, 'shop_freq': 0.5}
        """
        texts = {}
        for column, matcher in self._matchers.items():
            try:
                value = row[column]
            except (KeyError, IndexError, TypeError, ValueError):
                return self.encode(self._by_name(row))
            texts[column] = matcher.text(value)
        encoded: dict[str, float | None] = {}
        for names, tiers, values in self._features:
            for columns, rows in tiers:
                level = texts[columns[0]] if len(columns) == 1 else keys.key([texts[column] for column in columns])
                found = rows.get(level, _UNSEEN)
                if found != _UNSEEN:
                    break
            for name, value in zip(names, values[found].tolist(), strict=True):
                encoded[name] = value if value == value else None
        return encoded

    def apply(self, batch: Batch, *, allow_leakage: bool = False) -> Batch:
        """Encode many rows.

        Parameters
        ----------
        batch : pandas.DataFrame, polars.DataFrame, pyarrow.Table or pyarrow.RecordBatch
            The rows. Only the feature columns are needed.
        allow_leakage : bool
            Encode the training rows too, although each one's encoding holds its own label.

        Returns
        -------
        pandas.DataFrame, polars.DataFrame, pyarrow.Table or pyarrow.RecordBatch
            A batch of the same type, with the encoded columns added.

        Raises
        ------
        OutfoldError
            If a feature column is missing or holds a value that can be no level, if an added name is taken, or if
            these are labelled training rows.

        Examples
        --------
        >>> import pandas as pd
        >>> lookup.apply(pd.DataFrame({"shop": ["b", "new"]}))
          shop  shop_te  shop_freq
        0    b    0.625        0.5
        1  new    0.750        0.0
        """
        if isinstance(batch, pd.DataFrame | pa.Table | pa.RecordBatch):  # a model server's way, with nothing between
            labels = [*batch.columns] if isinstance(batch, pd.DataFrame) else batch.schema.names
            label_of = {str(label): label for label in labels}
            columns: Any = batch
            encoded = self._encode_columns([*map(str, labels)], lambda name: columns[label_of[name]])
            if not allow_leakage and any(each.can_be_told_by(label_of) for each in self._training):
                self._refuse_training_rows(LocalFrame.of(_each_name_once(batch, labels)))
            return _with_columns(batch, encoded)
        frame = LocalFrame.of(batch)
        if frame is None:
            kind = type(batch).__name__
            raise OutfoldError(f"a {kind} is no batch. Pass pandas, Polars or Arrow, or `encode` a dict.")
        encoded = self._encode_columns(frame.names, frame.column)
        if not allow_leakage:
            self._refuse_training_rows(frame)
        return frame.with_columns(pa.table(_as_arrow(encoded), names=[*encoded]))

    def _refuse_training_rows(self, frame: LocalFrame | None) -> None:
        if frame is not None and any(each.are_in(frame) for each in self._training):
            raise OutfoldError(LEAKS)

    def _level_texts(self, names: Sequence[str], column_of: Callable[[str], Any]) -> dict[str, pa.Array]:
        self._refuse_missing(names)
        return {name: arrow_keys.stored_text(column_of(name), matcher) for name, matcher in self._matchers.items()}

    def _encode_columns(self, names: Sequence[str], column_of: Callable[[str], Any]) -> dict[str, np.ndarray]:
        texts = self._level_texts(names, column_of)
        refuse_collisions([*chain.from_iterable(feature.names for feature in self._features)], names)
        encoded: dict[str, np.ndarray] = {}
        for feature in self._features:
            values = feature.values[_find_rows(feature.tiers, texts)]
            encoded |= dict(zip(feature.names, values.T, strict=True))
        return encoded

    def _by_name(self, row: Any) -> dict[str, Any]:
        """A row whose labels may be numbers, as those of a pandas frame without a header are."""
        if not hasattr(row, "keys"):
            raise OutfoldError(f"a {type(row).__name__} is no row. Pass a dict of the values by column.")
        named = {str(label): value for label, value in dict(row).items()}
        self._refuse_missing([*named])
        return named

    def _refuse_missing(self, present: Sequence[str]) -> None:
        absent = [column for column in self._matchers if column not in present]
        twice = [name for name in repeated(present) if name in self._matchers]
        if absent:
            need = "one column {}, which is" if len(absent) == 1 else "the columns {}, which are"
            others = [name for name in present if name not in self._matchers]
            hint = suggestion(absent[0], others) if others else "Add them to the rows."
            raise OutfoldError(f"the rates need {need.format(listed(absent, most=len(absent)))} missing. {hint}")
        if twice:
            raise OutfoldError(f"the batch has more than one column named {listed(twice)}. Rename or drop one.")

    def _prepare_matchers(self) -> None:
        stored = partial(_stored_texts, self._features)
        self._matchers = {fit.column: Matcher(fit, stored) for fit in self._fits}
        for matcher in self._matchers.values():
            matcher.rule("text")  # it may read all the levels, and a first request should not wait for that

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, so that a later release can read the pickle whatever keys a spec has gained."""
        state = {name: value for name, value in vars(self).items() if name != "_matchers"}
        training = [each._asdict() for each in self._training]
        return state | {"spec": self.spec.stored(), "_fits": [*map(tuple, self._fits)], "_training": training}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release pickled the spec as an object, and neither the kinds nor the training rows."""
        vars(self).update(state)
        stored = state["spec"]
        self.spec, _ = read_spec(stored if isinstance(stored, dict) else stored.stored())
        as_text = [(column, "text", None) for column in Plan.of(self.spec).level_columns]
        self._fits = [Fit(*fit) for fit in state.get("_fits", as_text)]
        training = state.get("_training") or []
        by_target = [training] if isinstance(training, dict) else training  # it was once of the first target alone
        self._training = [TrainingRows(**each) for each in by_target]
        self._prepare_matchers()


def measure_coverage(lookup: Lookup, frame: LocalFrame) -> list[Coverage]:
    """Of each aggregate, in the plan's order."""
    texts = lookup._level_texts(frame.names, frame.column)
    measured = []
    for feature in lookup._features:
        found = _find_rows(feature.tiers, texts)
        unseen = np.count_nonzero(found == _UNSEEN)
        own = np.count_nonzero(found < len(feature.tiers[0].rows)) - unseen
        counts = own, len(found) - own - unseen, unseen
        measured.append(Coverage(*(int(count) / max(len(found), 1) for count in counts)))
    return measured


def _each_name_once(batch: Any, labels: list[Any]) -> Any:
    """A pandas or Arrow batch may have two unused columns of one name."""
    firsts = [labels.index(label) for label in dict.fromkeys(labels)]
    if len(firsts) == len(labels):
        return batch
    return batch.iloc[:, firsts] if isinstance(batch, pd.DataFrame) else batch.select(firsts)


def _indexed(header: Header, aggregate: Aggregate, levels: pa.Table) -> _Feature:
    classes = header.classes(aggregate.source)
    added = aggregate.columns(classes)
    unseen = np.array([header.unseen(column) for column in added], dtype=float)
    tiers, blocks, start = [], [], 0
    for tier in reversed(aggregate.tiers):
        by_class = _rows_by_class(classes, tier, levels)
        texts = by_class[0]["level"].to_numpy()
        tiers.append(_Tier(tier.columns, dict(zip(texts, range(start, start + len(texts)), strict=True))))
        blocks.append(_values_of(tier, added, by_class, unseen))
        start += len(texts)
    return _Feature([column.name for column in added], tiers, np.vstack([*blocks, unseen]))


def _rows_by_class(classes: Sequence[str] | None, tier: Tier, levels: pa.Table) -> list[pa.Table]:
    """A table for each class, with the same levels in the same order."""
    rows = levels.filter((pc.field("feature") == tier.feature) & (pc.field("depth") == tier.depth))
    if not classes:
        return [rows]
    return [rows.filter(pc.field("class") == label).sort_by("level") for label in classes]


def _values_of(
    tier: Tier, added: Sequence[OutputColumn], by_class: Sequence[pa.Table], unseen: np.ndarray
) -> np.ndarray:
    """What a row gets if this is the nearest tier to hold its level, so that serving is one look-up."""
    block = np.tile(unseen, (len(by_class[0]), 1))
    for at, column in enumerate(added):
        if tier in column.tiers:
            block[:, at] = by_class[column.class_index][column.stored_in].to_numpy()
    return block


def _stored_texts(features: Sequence[_Feature], column: str, pattern: str) -> list[str]:
    """Answers `matching`'s questions about the levels."""
    tiers = []
    for feature in features:
        tiers += [tier for tier in feature.tiers if column in tier.columns]
    alone = [tier for tier in tiers if len(tier.columns) == 1]
    texts: Collection[str | None] = alone[0].rows if alone else _parts(tiers, column)
    if pattern == matching.TRUTHS:
        return [word for word in pattern.split("|") if word in texts]
    return [*islice(filter(re.compile(pattern).fullmatch, filter(None, texts)), 2)]


def _parts(tiers: Sequence[_Tier], column: str) -> set[str | None]:
    """One column's texts, from the keys of several columns."""
    escaped: set[str] = set()
    for tier in tiers:
        at = tier.columns.index(column)
        escaped.update(str(level).split(keys.SEPARATOR)[at] for level in tier.rows)
    return set(map(keys.unescaped, escaped))


def _find_rows(tiers: Sequence[_Tier], texts: Mapping[str, pa.Array]) -> np.ndarray:
    """Each row's place in its feature's `values`, from the nearest tier that holds its level."""
    found, *of_parents = (_find_rows_in(tier, texts) for tier in tiers)
    for of_parent in of_parents:
        found = np.where(found == _UNSEEN, of_parent, found)
    return found


def _find_rows_in(tier: _Tier, texts: Mapping[str, pa.Array]) -> np.ndarray:
    """Each distinct level is looked up once."""
    levels = pc.dictionary_encode(arrow_keys.key([texts[column] for column in tier.columns]), null_encoding="encode")
    distinct = levels.dictionary.to_numpy(zero_copy_only=False)
    return np.fromiter(map(tier.rows.get, distinct, repeat(_UNSEEN)), np.int64)[levels.indices.to_numpy()]


def _as_arrow(encoded: Mapping[str, np.ndarray]) -> list[pa.Array]:
    return [pa.array(values, from_pandas=True) for values in encoded.values()]


def _with_columns(batch: Any, encoded: Mapping[str, np.ndarray]) -> Any:
    if isinstance(batch, pd.DataFrame):
        return pd.concat([batch, pd.DataFrame(encoded, index=batch.index)], axis=1)
    columns = [*batch.columns, *_as_arrow(encoded)]
    fields = [*batch.schema, *(pa.field(name, pa.float64()) for name in encoded)]
    return type(batch).from_arrays(columns, schema=pa.schema(fields, batch.schema.metadata))
