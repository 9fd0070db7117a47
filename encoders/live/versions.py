"""Loading a version into an empty store, from its rows or from its state."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Protocol
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from outfold.aggregates.measures import measure_names
from outfold.core import keys, limits
from outfold.core.errors import OutfoldError
from outfold.core.instants import duration
from outfold.live import held_rows
from outfold.live.series import FIRST_CUT, Level, Move
from outfold.live.setups import Progress, Setup
from outfold.live.writing import Writer
from outfold.local.rates import LocalRates
from outfold.serving import matching
from outfold.serving.export_file import Export
from outfold.serving.header import Header
from outfold.serving.matching import Fit

Entry = Mapping[str, Any]  # a row in the rate table's columns, with its times in microseconds

_SERVED_KINDS = ("text", "whole", "boolean", "date", "time")
_LEVELS_AT_A_TIME = 10_000


class Version(Protocol):
    """A `RateTable`."""

    header: Header
    version: str | None

    @property
    def in_process(self) -> LocalRates | None: ...

    @property
    def value(self) -> Any: ...

    def __outfold_export__(self) -> Export: ...


def refuse_unlivable(rates: Version) -> None:
    if not hasattr(rates, "in_process"):
        raise OutfoldError(f"a {type(rates).__name__} is no rate table. Pass `fit(...).rates`, or one that is loaded.")
    header, spec = rates.header, rates.header.spec
    header.refuse_unknown_keys()
    if spec.entity:
        raise OutfoldError("rates with an `entity` cannot be kept live. Fit without it, or serve a `Lookup`.")
    if spec.min_count > 1:
        raise OutfoldError(
            "rates with a `min_count` cannot be kept live: the rare levels were left out, so their earlier rows "
            "are lost. Fit without it, or serve a `Lookup`."
        )
    if spec.weight and header.plan.automatic:
        raise OutfoldError("rates with a `weight` and `smoothing: auto` keep no state. Fit with a number for it.")
    if spec.id and not header.has_every_id:
        raise OutfoldError("an earlier release stored these rates without their ids, which live rates need. Fit again.")


def setup_of(rates: Version, history: int) -> Setup:
    header = rates.header
    start = FIRST_CUT if header.cut is None else header.cut
    return Setup(uuid4().hex, header, rates.version, start, history, _find_examples(rates))


def progress_of(setup: Setup) -> Progress:
    header = setup.header
    return Progress(setup.start, header.fitted_at if header.cut is None else header.cut)


def load(rates: Version, writer: Writer) -> None:
    header, local = rates.header, rates.in_process
    entries = _collect_entries(rates)
    if header.cut is None:
        levels = local.levels.to_pylist() if local else _collect(rates.value.levels)
        spans = list(_priors(header))
        spans += [{**row, "tally": header.plan.tally_of[row["feature"]].index} for row in levels]
    else:
        spans = [entry for entry in entries if entry["entry"] == "span"]
    _add_spans(spans, writer)

    events = held_rows.of_entries(entries, writer.model)
    for some in _in_pieces(events):
        writer.store.add(writer.model.tracks, {}, some, writer.progress)


def _collect_entries(rates: Version) -> list[Entry]:
    if rates.in_process:
        return _as_entries(rates.in_process.read_state().entries(rates.header.cut))
    from outfold.spark.engine.columns import stacked
    from outfold.spark.serving import stored_rows

    frames = rates.value.read_state().entries(rates.header.cut)
    return _collect(stacked(map(stored_rows.conformed, frames))) if frames else []


def _collect(df: Any) -> list[Entry]:
    from outfold.spark.engine.differences import collect_in_pieces

    count = df.count()
    limits.at_most(limits.EXPORTED_ROWS, count, "rows of state to keep live", "Shorten the windows, or set `refresh`.")
    return _as_entries(collect_in_pieces(df, count, spread_by="level"))


def _as_entries(pieces: Iterable[pa.Table]) -> list[Entry]:
    entries = []
    for piece in pieces:
        columns = {}
        for name, column in zip(piece.column_names, piece.columns, strict=True):
            if column.null_count < len(column):
                is_time = pa.types.is_timestamp(column.type)
                columns[name] = column.cast(pa.timestamp("us", "UTC")).cast(pa.int64()) if is_time else column
        entries += pa.table(columns).to_pylist()
    return entries


def _priors(header: Header) -> Iterator[Entry]:
    for tally, facts in zip(header.plan.tallies, header.tallies, strict=True):
        for label, prior in zip(header.classes(tally.source) or [None], facts.priors, strict=True):
            yield {"tally": tally.index, "class": label, **prior}


def _add_spans(spans: Iterable[Entry], writer: Writer) -> None:
    """Each goes to its tally's own track."""
    setup, _, tracks, moves, _ = writer.model
    header, horizon = setup.header, writer.progress.horizon
    classes = [header.classes(tally.source) for tally in header.plan.tallies]
    names = [measure_names(tally, classes[tally.index]) for tally in header.plan.tallies]
    homes = held_rows.homes(writer.model)
    by_level: dict[Level, list[Move]] = defaultdict(list)
    for span in spans:
        track, level = span["tally"], held_rows.level_of(span, homes)
        if level is None:
            continue
        # The counts stand on the row of every class, so they are taken from the first alone.
        index = (classes[track] or [None]).index(span.get("class"))
        stored = {f"sum{index}": span.get("sum"), f"squares{index}": span.get("squares")}
        if index == 0:
            stored |= {"n": span.get("n"), "rows": span.get("rows")}
        kind = tracks.kinds[track]
        amount = kind.of([stored.get(name) or 0.0 for name in names[track]], span.get("moment") or 0)
        after, until = span.get("visible_after"), span.get("visible_until")
        by_level[level].append((track, horizon if after is None else moves.first_cut(after, horizon), amount))
        if until is not None:
            by_level[level].append((track, moves.first_cut(until, horizon), kind.negated(amount)))
    for some in _in_pieces(by_level):
        writer.store.add(tracks, some, {}, writer.progress)


def _in_pieces(mapping: Mapping[Any, Any]) -> Iterator[dict[Any, Any]]:
    items = iter(mapping.items())
    while piece := dict(islice(items, _LEVELS_AT_A_TIME)):
        yield piece


def _find_examples(rates: Version) -> dict[str, dict[str, list[str]]]:
    """Asks for every rule once, and notes what that needed to know of the levels."""
    header, _, levels = rates.__outfold_export__()
    examples: dict[str, dict[str, list[str]]] = {}
    for column in header.plan.level_columns:
        texts, answers = _texts_of(column, header, levels), examples.setdefault(column, {})

        def stored(_: str, pattern: str, texts: Sequence[str] = texts, answers: Any = answers) -> list[str]:
            if pattern == matching.TRUTHS:
                answers[pattern] = [word for word in pattern.split("|") if word in texts]
            elif pattern not in answers:
                answers[pattern] = [_masked(text) for text in islice(filter(re.compile(pattern).fullmatch, texts), 1)]
            return answers[pattern]

        for served in _SERVED_KINDS:
            matching.rule_for(Fit.of(header, column), served, stored)
    return examples


def _masked(text: str) -> str:
    """Only its form matters, and `forget` would not find it here."""
    return re.sub(r"[^\W\d]", "x", re.sub(r"\d", "0", text))


def _texts_of(column: str, header: Header, levels: pa.Table) -> list[str]:
    texts: set[str | None] = set()
    for tier in header.plan.tiers:
        if column in tier.columns:
            of_tier = levels.filter((pc.field("feature") == tier.feature) & (pc.field("depth") == tier.depth))
            found = of_tier["level"].to_pylist()
            if len(tier.columns) > 1:
                found = [keys.unescaped(key.split(keys.SEPARATOR)[tier.columns.index(column)]) for key in found]
            texts.update(found)
    return sorted(filter(None, texts))


def duration_of(text: str) -> int:
    try:
        return duration(text)
    except ValueError as error:
        raise OutfoldError(f"{text!r} is no duration. {error}.") from None
