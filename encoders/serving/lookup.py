"""`Lookup`: the rates in plain Python, for a model server with no JVM and no pyspark.

Users' pickles name `Lookup`, `_Feature` and `_Tier` in this module, so those keep their names and their fields.
"""

from __future__ import annotations

import math
import os
import re
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial, reduce
from itertools import count, islice, repeat
from statistics import fmean
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import instants, keys
from outfold.core.arrays import as_table
from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.core.local_frames import LocalFrame
from outfold.core.names import repeated
from outfold.serving import export_file, matching
from outfold.serving.batch_levels import BatchLevels
from outfold.serving.coverage import Coverage
from outfold.serving.header import Header
from outfold.serving.matching import Fit, Matcher
from outfold.serving.stored_spec import read_spec
from outfold.serving.training_rows import LEAKS, OldRows, TrainingRows
from outfold.spec import Spec
from outfold.spec.lists import Pool
from outfold.spec.plan import Aggregate, Plan
from outfold.storage.files import PathOrUri

Batch = TypeVar("Batch")
_Row = Mapping[str, Any]  # by column

_UNSEEN = -1  # the last row of a feature's `values`
_POOLS: dict[str, Callable[[list[float]], float]] = {"mean": fmean, "min": min, "max": max, "sum": sum}
_ONE_RELOAD_AT_A_TIME = threading.Lock()  # or a slow one could put older rates in the place of newer ones


class _Tier(NamedTuple):
    columns: tuple[str, ...]
    rows: dict[str | None, int]  # each level's row in its feature's `values`


class _Feature(NamedTuple):
    names: list[str]
    tiers: list[_Tier]  # from the feature's own level up to its farthest parent
    values: np.ndarray  # a row for each level of each tier, and last for an unseen one; NaN stands for null
    listed: str | None = None  # the column that holds lists
    pools: tuple[Pool, ...] = ()  # with lists: how each name combines the items


@dataclass
class _Rates:
    """All that one request reads, so that `reload` can replace it in one step."""

    spec: Spec
    version: str | None
    features: list[_Feature]
    fits: list[Fit]
    training: list[TrainingRows]
    stands_at: int | None  # the cut, or else the time of the fit

    def __post_init__(self) -> None:
        plan = Plan.of(self.spec)
        self.lists, self.old_rows = plan.lists, OldRows.of(plan, self.stands_at)
        self.matchers = {fit.column: Matcher(fit, partial(_stored_texts, self.features)) for fit in self.fits}
        for matcher in self.matchers.values():
            matcher.rule("text")  # it may read all the levels, and a first request should not wait for that

    @classmethod
    def of(cls, export: export_file.Export) -> _Rates:
        header, version, levels = export
        plan, levels = header.plan, levels.combine_chunks()
        tiers = levels.select(["feature", "depth"]).to_pandas(strings_to_categorical=True)
        by_tier = tiers.groupby(["feature", "depth"], observed=True).indices
        features = [_indexed(header, aggregate, levels, by_tier) for aggregate in plan.aggregates.values()]
        fits = [Fit.of(header, column) for column in plan.level_columns]
        training = [TrainingRows.of(header, source) for source in plan.targets]
        stands_at = header.fitted_at if header.cut is None else header.cut
        return cls(header.spec, version, features, fits, training, stands_at)

    def refuse_leaks(self, batch: LocalFrame) -> None:
        if any(remembered.are_in(batch) for remembered in self.training):
            raise OutfoldError(LEAKS)
        if self.old_rows and batch.names.count(self.old_rows.time) == 1:
            self.old_rows.refuse(batch.column(self.old_rows.time))

    @property
    def age(self) -> timedelta | None:
        return None if self.stands_at is None else timedelta(microseconds=instants.now() - self.stands_at)


@runtime_checkable
class _Exportable(Protocol):
    """A `RateTable`, which lies in a room above this one."""

    def __outfold_export__(self) -> export_file.Export: ...


class Lookup:
    """One version of the rates in memory, which gives the same numbers as `RateTable.apply` and needs no Spark.

    Parameters
    ----------
    path : str, path or RateTable
        The file that `RateTable.export` wrote, as a path or a URI, or else the rate table itself.
    max_age : str, optional
        A duration such as `36h`. Once the rates are older, encoding is refused.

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

    def __init__(self, path: PathOrUri | _Exportable, max_age: str | None = None) -> None:
        try:
            instants.duration(max_age)
        except ValueError as error:
            raise OutfoldError(f"`max_age` is {max_age!r}. {error}.") from None
        self._max_age = max_age
        self._path: str | None = None
        self._stamp: object = None
        if isinstance(path, str | os.PathLike):
            self._path = export_file.lasting_name(path)
            self._stamp = export_file.stamp(path)
        self._rates = _Rates.of(path.__outfold_export__() if isinstance(path, _Exportable) else export_file.read(path))

    @property
    def spec(self) -> Spec:
        """The spec of the fit."""
        return self._rates.spec

    @property
    def version(self) -> str | None:
        """The version's name, if it was exported from a stored table."""
        return self._rates.version

    @property
    def age(self) -> timedelta | None:
        """The time since the rates' cut, or else since their fit. A pickle of the first releases has none."""
        return self._rates.age

    def reload(self) -> bool:
        """Read the file again if it has been replaced. Other threads can go on encoding meanwhile.

        Returns
        -------
        bool
            Whether it was read again.

        Raises
        ------
        OutfoldError
            If the rates came from no file, or the new file is missing or damaged. The old rates then stay.

        Examples
        --------
        >>> lookup.reload()
        False
        """
        if self._path is None:
            raise OutfoldError("these rates came from no file, so none can be read again. Use `Lookup(path)`.")
        with _ONE_RELOAD_AT_A_TIME:
            stamp = export_file.stamp(self._path)
            if stamp == self._stamp:
                return False
            self._rates = _Rates.of(export_file.read(self._path))
            self._stamp = stamp
        return True

    def encode(self, row: _Row) -> dict[str, float | None]:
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
        rates = self._fresh_rates()
        texts: dict[str, Any] = {}
        for column, matcher in rates.matchers.items():
            try:
                value = row[column]
            except (KeyError, IndexError, TypeError, ValueError):
                return self.encode(_by_name(rates, row))
            split = rates.lists.get(column)
            texts[column] = matcher.text(value) if split is None else matcher.items(value, split)
        encoded: dict[str, float | None] = {}
        for feature in rates.features:
            if feature.listed:
                values = _pool_one_row(feature, texts)
            else:
                values = feature.values[_find_row(feature.tiers, texts)].tolist()
            for name, value in zip(feature.names, values, strict=True):
                encoded[name] = value if value == value else None
        return encoded

    def apply(self, batch: Batch, *, allow_leakage: bool = False) -> Batch:
        """Encode many rows.

        Parameters
        ----------
        batch : pandas.DataFrame, polars.DataFrame, pyarrow.Table or pyarrow.RecordBatch
            The rows. Only the feature columns are needed.
        allow_leakage : bool
            Encode training rows and old rows too, although each one's encoding holds its own label.

        Returns
        -------
        pandas.DataFrame, polars.DataFrame, pyarrow.Table or pyarrow.RecordBatch
            A batch of the same type, with the encoded columns added.

        Raises
        ------
        OutfoldError
            If a feature column is missing or holds a value that can be no level, if an added name is taken, or if
            these are labelled training rows, or under `as_of` rows that are dated long before the cut.

        Examples
        --------
        >>> import pandas as pd
        >>> lookup.apply(pd.DataFrame({"shop": ["b", "new"]}))
          shop  shop_te  shop_freq
        0    b    0.625        0.5
        1  new    0.750        0.0
        """
        rates = self._fresh_rates()
        given = LocalFrame.of(batch, may_repeat_names=True)
        if given is None:
            kind = type(batch).__name__
            raise OutfoldError(f"a {kind} is no batch. Pass pandas, Polars or Arrow, or `encode` a dict.")
        levels, encoded = _read_levels(rates, given), {}
        for feature in rates.features:
            places = _find_places(feature, levels) if feature.names else None
            for index, name in enumerate(feature.names):
                encoded[name] = feature.values[places, index]
                if feature.listed:
                    encoded[name] = levels.items[feature.listed].pooled(encoded[name], feature.pools[index])
        whole = given.with_columns(as_table(encoded))
        if not allow_leakage:
            rates.refuse_leaks(given)
        return whole

    def _fresh_rates(self) -> _Rates:
        rates = self._rates
        age = self._max_age and rates.age
        if age and age > timedelta(microseconds=instants.duration(self._max_age)):
            raise OutfoldError(
                f"these rates are {age.total_seconds() / 3_600:,.1f} hours old, and `max_age` is {self._max_age}. "
                "Export newer ones and `reload` them, or raise `max_age`."
            )
        return rates

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, so that a later release can read the pickle whatever keys a spec has gained."""
        rates = self._rates
        return {
            "spec": rates.spec.stored(),
            "version": rates.version,
            "_features": rates.features,
            "_fits": [*map(tuple, rates.fits)],
            "_training": [remembered._asdict() for remembered in rates.training],
            "stands_at": rates.stands_at,
            "max_age": self._max_age,
            "path": self._path,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release pickled the spec as an object, and neither the kinds nor the training rows."""
        stored = state["spec"]
        spec, _ = read_spec(stored if isinstance(stored, dict) else stored.stored())
        as_text = [(column, "text", None) for column in Plan.of(spec).level_columns]
        fits = [Fit(*fit) for fit in state.get("_fits", as_text)]
        remembered = state.get("_training") or []
        by_target = [remembered] if isinstance(remembered, dict) else remembered  # it was once of one target alone
        training = [TrainingRows(**fields) for fields in by_target]
        self._rates = _Rates(spec, state["version"], state["_features"], fits, training, state.get("stands_at"))
        self._max_age, self._path, self._stamp = state.get("max_age"), state.get("path"), None


def measure_coverage(lookup: Lookup, frame: LocalFrame) -> list[Coverage]:
    """Of each aggregate, in the plan's order. For a list, the shares are of its items."""
    levels, measured = _read_levels(lookup._rates, frame), []
    for feature in lookup._rates.features:
        places = _find_places(feature, levels)
        unseen = np.count_nonzero(places == _UNSEEN)
        own = np.count_nonzero(places < len(feature.tiers[0].rows)) - unseen
        counts = np.array([own, len(places) - own - unseen, unseen])
        measured.append(Coverage(*(counts / max(len(places), 1)).tolist()))
    return measured


def _read_levels(rates: _Rates, batch: LocalFrame) -> BatchLevels:
    _refuse_missing(rates, batch.names)
    return BatchLevels(batch, rates.matchers, rates.lists)


def _find_places(feature: _Feature, batch: BatchLevels) -> np.ndarray:
    """Each row's or item's place in the feature's `values`, from the nearest tier that holds its level."""
    by_tier = []
    for columns, rows in feature.tiers:
        levels = batch.keys(columns, feature.listed).dictionary_encode("encode")  # to look each up once
        distinct = levels.dictionary.to_numpy(zero_copy_only=False)
        by_tier.append(np.fromiter(map(rows.get, distinct, repeat(_UNSEEN)), np.int64).take(levels.indices))
    return reduce(lambda nearer, farther: np.where(nearer == _UNSEEN, farther, nearer), by_tier)


def _find_row(tiers: Sequence[_Tier], texts: _Row) -> int:
    """One row's place in its feature's `values`."""
    for columns, rows in tiers:
        level = texts[columns[0]] if len(columns) == 1 else keys.key([texts[column] for column in columns])
        place = rows.get(level)
        if place is not None:
            return place
    return _UNSEEN


def _pool_one_row(feature: _Feature, texts: _Row) -> list[float]:
    column = str(feature.listed)
    places = [_find_row(feature.tiers, {**texts, column: item}) for item in texts[column]]
    pooled = []
    for of_items, pool in zip(feature.values[places].T.tolist(), feature.pools, strict=True):
        present = [value for value in of_items if value == value]
        pooled.append(_POOLS[pool](present) if present else math.nan)
    return pooled


def _by_name(rates: _Rates, row: Any) -> _Row:
    """A row whose labels may be numbers, as those of a pandas frame without a header are."""
    if not hasattr(row, "keys"):
        raise OutfoldError(f"a {type(row).__name__} is no row. Pass a dict of the values by column.")
    named = {str(label): value for label, value in dict(row).items()}
    _refuse_missing(rates, [*named])
    return named


def _refuse_missing(rates: _Rates, present: Sequence[str]) -> None:
    absent = [column for column in rates.matchers if column not in present]
    twice = [name for name in repeated(present) if name in rates.matchers]
    if absent:
        others = [name for name in present if name not in rates.matchers]
        hint = suggestion(absent[0], others) if others else "Add them to the rows."
        raise OutfoldError(f"the rates need {listed(absent)}, which {'are' if absent[1:] else 'is'} missing. {hint}")
    if twice:
        raise OutfoldError(f"the batch has more than one column named {listed(twice)}. Rename or drop one.")


def _indexed(header: Header, aggregate: Aggregate, levels: pa.Table, by_tier: Mapping) -> _Feature:
    """`by_tier` has the positions of the `levels` by their feature and depth."""
    classes = header.classes(aggregate.source)
    added = aggregate.columns(classes)
    unseen = np.array([header.unseen(column) for column in added], dtype=float)
    tiers, blocks, start = [], [], 0
    for tier in reversed(aggregate.tiers):
        rows = levels.take(by_tier.get((tier.feature, tier.depth), np.empty(0, np.int64)))
        by_class = [rows]
        if classes:  # each of which has the same levels
            by_class = [rows.filter(pc.field("class") == label).sort_by("level") for label in classes]
        texts = by_class[0]["level"].to_numpy()
        tiers.append(_Tier(tier.columns, dict(zip(texts, count(start), strict=False))))
        start += len(texts)

        # What a row gets if this is the nearest tier to hold its level, so that serving is one look-up.
        blocks.append(np.tile(unseen, (len(texts), 1)))
        for index, column in enumerate(added):
            if tier in column.tiers:
                blocks[-1][:, index] = by_class[column.class_index][column.stored_in].to_numpy()
    pools = tuple(column.pool for column in added if column.pool)
    return _Feature([column.name for column in added], tiers, np.vstack([*blocks, unseen]), aggregate.listed, pools)


def _stored_texts(features: Sequence[_Feature], column: str, pattern: str) -> list[str]:
    """Answers `matching`'s questions about the levels."""
    tiers = [tier for feature in features for tier in feature.tiers if column in tier.columns]
    texts: Collection[str | None] | None = next((tier.rows for tier in tiers if len(tier.columns) == 1), None)
    if texts is None:  # the column stands only in the keys of several columns
        parts = {str(key).split(keys.SEPARATOR)[tier.columns.index(column)] for tier in tiers for key in tier.rows}
        texts = set(map(keys.unescaped, parts))
    if pattern == matching.TRUTHS:
        return [word for word in pattern.split("|") if word in texts]
    return [*islice(filter(re.compile(pattern).fullmatch, filter(None, texts)), 2)]
