"""`Live`: rates that take each event as it comes, and encode a row as the training table would have."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

import numpy as np
import pyarrow as pa

from outfold.core import instants
from outfold.core.changing_rows import CHANGE_TYPE
from outfold.core.errors import OutfoldError, suggestion
from outfold.core.local_frames import LocalFrame, is_spark_frame
from outfold.live import loading, rebasing, versions
from outfold.live.encoding import Encoded
from outfold.live.events import Reader, Row, order_in_feed, rows_of
from outfold.live.setups import LAST_CUT, LAYOUT, Progress, Setup
from outfold.live.stores import MemoryStore, Store, batched
from outfold.live.tracks import WHOLE_TABLE
from outfold.live.versions import Version
from outfold.live.writing import Model, Observed, OnRefusal, Writer
from outfold.local.rates import LocalRates
from outfold.serving.training_rows import LEAKS, TrainingRows
from outfold.spec import Spec

Batch = TypeVar("Batch")


class Live:
    """Rates that follow every event. `RateTable.live` makes them, and this attaches to those in Redis or Valkey.

    Any number of threads and processes may encode and observe at once.

    Parameters
    ----------
    url : str
        The server, such as `redis://host:6379/0`. Its password comes from `OUTFOLD_REDIS_PASSWORD`.
    name : str
        The name that `RateTable.live` was given.
    max_age : str, optional
        A duration such as `10m`. Once the newest event is older, encoding is refused.

    Raises
    ------
    OutfoldError
        If the server cannot be reached, or does not hold all of these rates.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features="shop", outputs="te", smoothing=2)
    >>> live = outfold.fit(payments, spec).rates.live()
    """

    def __init__(self, url: str, name: str, *, max_age: str | None = None) -> None:
        self._attach(_redis_store(url, name), max_age)

    def _attach(self, store: Any, max_age: str | None) -> None:
        if (setup := store.read_setup()).layout != LAYOUT:
            from outfold.live import first_layout

            first_layout.migrate(store)
            setup = store.read_setup()
        self._store, self._model = store, Model(setup)
        self._max_age = None if max_age is None else _duration(max_age)

    @property
    def spec(self) -> Spec:
        """The spec of the version that the rates now stand on."""
        return self._read_current().header.spec

    @property
    def version(self) -> str | None:
        """That version's name, if it was loaded from a stored table."""
        return self._read_current().setup.version

    @property
    def columns(self) -> list[str]:
        """The columns that `encode` gives."""
        return list(self._read_current().encoder.names)

    @property
    def age(self) -> timedelta:
        """The time since the newest event, or with none since the version's cut or fit."""
        return timedelta(microseconds=instants.now() - self._read_newest())

    def encode(self, row: Mapping[str, Any]) -> Encoded:
        """Encode one row at its own time, or now if it has none.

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
            If a feature column is missing, if the row lies further back than the rates reach, if they are older than
            `max_age`, or if the store is down or has lost them.

        Examples
        --------
        >>> live.encode({"shop": "a"})
        {'shop_te': 0.875}
        """
        return self._encode([_as_row(row)])[0]

    def apply(self, batch: Batch, *, allow_leakage: bool = False) -> Batch:
        """Encode many rows, each as `encode` would.

        Parameters
        ----------
        batch : pandas.DataFrame, polars.DataFrame, pyarrow.Table or pyarrow.RecordBatch
            The rows.
        allow_leakage : bool
            Under a scheme with no time, encode the training rows too, although each one's encoding holds its label.

        Returns
        -------
        pandas.DataFrame, polars.DataFrame, pyarrow.Table or pyarrow.RecordBatch
            A batch of the same type, with the encoded columns added.

        Raises
        ------
        OutfoldError
            As `encode` does, and if an added name is taken, or these are labelled training rows.

        Examples
        --------
        >>> import pandas as pd
        >>> live.apply(pd.DataFrame({"shop": ["b", "new"]}))
          shop  shop_te
        0    b    0.625
        1  new    0.750
        """
        frame = LocalFrame.of(batch)
        if frame is None:
            kind = type(batch).__name__
            raise OutfoldError(f"a {kind} is no batch. Pass pandas, Polars or Arrow, or `encode` a dict.")
        model = self._read_current()
        header, tracks = model.header, model.tracks
        may_leak = header.cut is None and not allow_leakage
        if may_leak and any(TrainingRows.of(header, source).are_in(frame) for source in header.plan.targets):
            raise OutfoldError(LEAKS)
        in_a_read = 1 if header.plan.lists else tracks.levels_in_a_read // len(tracks.groupings) or 1
        encoded = []
        for rows in batched(rows_of(frame, [*header.plan.level_columns, model.reader.time]), in_a_read):
            encoded += self._encode(rows)
        if self._model.setup.generation != tracks.generation:  # so that no batch holds two versions
            return self.apply(batch, allow_leakage=allow_leakage)
        schema = pa.schema(dict.fromkeys(model.encoder.names, pa.float64()))
        return frame.with_columns(pa.Table.from_pylist(encoded, schema))

    def observe(self, rows: Any, *, on_refusal: OnRefusal | None = None) -> Observed:
        """Add new rows, labels that arrive late, or the rows of a change feed. An id that comes again counts once.

        Parameters
        ----------
        rows : mapping, list of mappings, or a pandas, Polars, Arrow or Spark frame
            A row may lack its label. A late label needs only the id, the target and any label time. With
            `_change_type`, a row may be deleted or replaced.
        on_refusal : callable, optional
            It is given the error of each event that is refused, and the other events are then added.

        Returns
        -------
        (added, relabelled, waiting, ignored)
            How many events were new rows, changes to a row or its label, labels ahead of their rows, and of no effect.

        Raises
        ------
        OutfoldError
            If an event is malformed or dated far ahead, and then nothing is changed. Also if the store fails.

        Examples
        --------
        >>> live.observe({"id": 99, "shop": "new", "fraud": 0})
        Observed(added=1, relabelled=0, waiting=0, ignored=0)
        """
        if is_spark_frame(rows):
            from outfold.spark import streaming

            rows = streaming.collect_events(rows, self._model)
        with self._writing() as writer:  # first, since the version says how a row is read
            return writer.observe(_as_rows(rows, writer.model.reader), on_refusal or _raise)

    def follow(self, stream: Any, checkpoint: str, *, once: bool = False, replayable: bool = False) -> Any:
        """Observe every row of a streaming DataFrame. An event that is refused is left out, with a warning.

        Parameters
        ----------
        stream : DataFrame
            From `spark.readStream`, with the columns that `observe` takes.
        checkpoint : str or path
            The folder in which Spark notes how far it has come.
        once : bool
            Stop after the rows that are there now.
        replayable : bool
            A new checkpoint reads this stream from its beginning, as it does a Delta table. So if the store has lost
            batches, begin again in a new folder within `checkpoint`.

        Returns
        -------
        StreamingQuery
            It has been started.

        Raises
        ------
        OutfoldError
            If the frame is no stream or lacks a column, or the spec has no `id` by which a row could count once.
            Also if the store has lost batches, unless the stream is `replayable`.

        Examples
        --------
        >>> live.follow(spark.readStream.format("delta").load("payments"), "checkpoint")  # doctest: +SKIP
        """
        from outfold.spark import streaming

        follower = streaming.Follower(self._read_current(), self._store, self.observe)
        return follower.start(stream, str(checkpoint), once, replayable)

    def rebase(self, rates: Version, *, force: bool = False) -> None:
        """Put another version in place of the history. The events that it lacks stay, and no reader sees a mix.

        Parameters
        ----------
        rates : RateTable
            It must read the same columns and targets. It may be an earlier one, as far back as the kept events reach.
        force : bool
            With no `id`, take a version that has fewer rows than the live rates count.

        Raises
        ------
        OutfoldError
            If it is not such a version, cannot be kept live, or lacks events that no `id` can tell.

        Examples
        --------
        >>> live.rebase(outfold.fit(payments, spec).rates)
        """
        setup = self._read_current().setup
        self._rebase(versions.livable(rates), setup.history, setup.keep, force)

    def forget(self, levels: Mapping[str, Iterable[Any] | Any]) -> int:
        """Remove values from the live rates and their events, with the crosses and children that hold them.

        Parameters
        ----------
        levels : mapping
            For each input column, one value or several.

        Returns
        -------
        int
            The number of levels removed.

        Raises
        ------
        OutfoldError
            If no feature holds one of the columns.

        Examples
        --------
        >>> live.forget({"shop": "b"})
        1
        """
        if not isinstance(levels, Mapping):
            raise OutfoldError(f"`levels` is a {type(levels).__name__}. Map each column to its values: {{'k': ['a']}}.")
        with self._writing() as writer:
            matchers = writer.setup.matchers
            texts: Any = dict.fromkeys(matchers, ())
            for column, values in levels.items():
                if column not in matchers:
                    raise OutfoldError(f"no feature holds the column {column!r}. {suggestion(column, matchers)}")
                are_several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
                texts[column] = set(map(matchers[column].text, values if are_several else [values]))
            return writer.forget(texts)

    def __reduce__(self) -> NoReturn:
        raise OutfoldError(
            "live rates cannot be copied or pickled, since a copy would miss later events. To share them among "
            "processes, keep them in Redis, and let each one attach with `outfold.Live(url, name=...)`."
        )

    def _encode(self, rows: Sequence[Row]) -> list[Encoded]:
        model = self._model
        setup, reader, tracks = model.setup, model.reader, model.tracks
        by_row, requests = [], list[Any]()
        for row in rows:
            cut = LAST_CUT if model.header.cut is None else _cut_at(reader.micros(row, reader.time), setup)
            levels = tracks.levels(reader.parts(row))
            by_row.append((cut, levels, len(requests)))
            requests += [(cut, level) for level in levels]

        reading = self._store.read(tracks, requests)
        if reading is None:
            self._model = Model(self._store.read_setup())
            return self._encode(rows)
        horizon, newest, totals = reading
        if self._max_age is not None and instants.now() - newest > self._max_age:
            raise OutfoldError(
                f"the live rates have seen no event since {instants.iso(newest)}, which is longer ago than "
                "`max_age`. Check what feeds them."
            )
        encoded = []
        for cut, levels, first in by_row:
            if cut < horizon:
                raise OutfoldError(
                    f"a row's cut is before {instants.iso(horizon)}, and the live rates hold nothing earlier. Past "
                    "rows get their values from `fit`. If this one is only late, raise `history`."
                )
            encoded.append(model.encoder.encode(cut, levels, totals[first : first + len(levels)]))
        return encoded

    def _read_newest(self) -> int:
        """The newest event's time. Any read shows whether the rates have been rebased."""
        while not (reading := self._store.read(self._model.tracks, [(0, WHOLE_TABLE)])):
            self._model = Model(self._store.read_setup())
        return reading[1]

    def _read_current(self) -> Model:
        self._read_newest()
        return self._model

    @contextmanager
    def _writing(self) -> Iterator[Writer]:
        with self._store.turn() as (generation, progress):
            model = self._model
            if generation != model.setup.generation:
                model = self._model = Model(self._store.read_setup())
            yield Writer(self._store, model, progress)

    def _rebase(self, rates: LocalRates, history: int, keep: int, force: bool = False) -> None:
        held = self._read_current().setup
        setup = versions.setup_of(rates, history, keep, held)
        with _drafted(self._store, rates, setup) as draft, self._writing() as live:
            rebasing.refuse_other_rates(live.setup.header, rates.header)
            rebasing.carry_over(live, draft, force)
            self._store.adopt(draft.store)
            self._model = draft.model


def start(version: Version, url: str | None, name: str | None, max_age: str | None, history: str, keep: str) -> Live:
    """What `RateTable.live` does."""
    _duration(max_age)
    durations = _duration(history), _duration(keep)
    rates, live = versions.livable(version), Live.__new__(Live)
    if url is None and name is not None:
        raise OutfoldError("`name` is for live rates in Redis. Give the server's URL too, or leave it out.")
    store: Any = MemoryStore() if url is None else _redis_store(url, name)
    is_there = url and store.is_whole()
    if not is_there:
        with _drafted(store, rates, versions.setup_of(rates, *durations)) as draft:
            store.adopt(draft.store)
    live._attach(store, max_age)
    if is_there:
        live._rebase(rates, *durations)
    return live


def _redis_store(url: str, name: str | None) -> Any:
    from outfold.live.redis_store import RedisStore

    return RedisStore.at(url, name)


@contextmanager
def _drafted(store: Store, rates: LocalRates, setup: Setup) -> Iterator[Writer]:
    progress = Progress(setup.start, rates.header.fitted_at if rates.header.cut is None else setup.start)
    with store.draft(setup, progress) as draft, np.errstate(under="ignore"):  # old sums fade to nothing
        writer = Writer(draft, Model(setup), progress)
        loading.load(rates.read_state(), writer)
        yield writer


def _duration(text: str | None) -> int:
    try:
        return instants.duration(text)
    except ValueError as error:
        raise OutfoldError(f"{text!r} is no duration. {error}.") from None


def _cut_at(time: int | None, setup: Setup) -> int:
    time = instants.now() if time is None else time
    cut = setup.cut_of(time)
    if cut >= LAST_CUT:
        raise OutfoldError("a row is dated after the year 2111. Correct it.")
    return setup.start if cut < setup.start <= time else cut  # until its first refresh, a version stands as it is


def _raise(refusal: OutfoldError) -> None:
    raise refusal


def _as_row(row: Any) -> Row:
    if type(row) is dict:
        return row
    if not hasattr(row, "keys") or LocalFrame.of(row) is not None:
        raise OutfoldError(f"a {type(row).__name__} is no row. Pass a dict of the values by column.")
    return {str(label): value for label, value in dict(row).items()}


def _as_rows(rows: Any, reader: Reader) -> Iterable[Row]:
    if isinstance(rows, list | tuple):
        return sorted(map(_as_row, rows), key=order_in_feed)
    if type(rows) is dict or (frame := LocalFrame.of(rows)) is None:  # asking whether it is a frame takes long
        return [_as_row(rows)]
    reader.refuse_misspelled(frame.names)
    of_frame = rows_of(frame, reader.columns)
    return sorted(of_frame, key=order_in_feed) if CHANGE_TYPE in frame.names else of_frame
