"""A batch for `update` in process: its checked rows, and all that has to be measured on them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core.changing_rows import COMMIT
from outfold.core.local_frames import LocalFrame
from outfold.guards import batches, local_fingerprint
from outfold.local import headers, state_levels
from outfold.local.calendar import Calendar
from outfold.local.columns import Column
from outfold.local.events import Events
from outfold.local.faults import Faults
from outfold.local.ledger import IS_SPAN, IS_WHOLE_TABLE, Ledger, grouped, stacked, with_columns
from outfold.local.rates import LocalRates
from outfold.local.rows import Rows, read_and_check, select
from outfold.local.state import State, counted_ids, plain_ids
from outfold.local.stored_rows import StoredTexts, stored_ids
from outfold.local.timeline import refuse_telling_label_times
from outfold.serving import arrow_keys, matching
from outfold.serving.entries import LABEL, RELABELLED, REPLACED
from outfold.serving.header import Header, SourceFacts
from outfold.serving.matching import Fit, Matcher
from outfold.spec.plan import Plan, Tally
from outfold.spec.sources import Source

_SLOT = ["row_id", "feature", "depth"]  # in which an open row has one level, or the items of one list


@dataclass(frozen=True, eq=False)
class Batch:
    frame: LocalFrame  # as it was sent
    rows: Rows
    header: Header
    held: State
    is_feed: bool = False  # of late labels

    @classmethod
    def of_rows(cls, frame: LocalFrame, rates: LocalRates, held: State) -> "Batch":
        header = rates.header
        table = _conformed(select(frame, header.plan.input_columns), rates)
        return cls(frame, _check(table, header.plan, header), header, held)

    @classmethod
    def of_feed(cls, feed: LocalFrame, rates: LocalRates, held: State, source: Source) -> "Batch":
        """One target's labels that have an open row, each with that row's time and weight, and with null features."""
        header, plan, spec = rates.header, rates.header.plan, rates.header.spec
        ledger, time = held.ledgers[plan.farthest(source).index], spec.scheme.columns["time"]
        needed = {name: plan.input_columns[name] for name in (*spec.id, *source.label_columns)}
        labels = select(feed, needed | dict.fromkeys(batches.change_columns(feed.names), ""))
        columns, faults = {name: Column.of(name, labels[name]) for name in labels.column_names}, Faults()
        for name in spec.id:
            faults.note_unusable("id", columns[name])
        faults.refuse()
        ids = stored_ids(arrow_keys.key([columns[name].text() for name in spec.id]), header)

        open_rows = ledger.open_rows.filter(IS_WHOLE_TABLE & pc.field("row_id").isin(ids))
        open_row = pc.index_in(ids, open_rows["row_id"])
        unmatched = ids.filter(open_row.is_null())
        batches.check_feed(
            labels=len(ids),
            ambiguous=len(open_rows) - len(open_rows["row_id"].unique()),
            unmatched=len(unmatched),
            example=pc.min(unmatched).as_py(),
            not_kept=pc.is_in(unmatched, ledger.replaceable_ids).true_count,
            may_have_expired=bool(ledger.tally.horizon.window) and time not in feed.names,
        )

        labels, open_rows = labels.filter(open_row.is_valid()), open_rows.take(open_row.drop_null())
        filled = dict.fromkeys(plan.level_columns, pa.nulls(len(labels), pa.string()))
        filled |= dict.fromkeys(plan.lists, pa.nulls(len(labels), pa.list_(pa.string())))
        filled[time] = open_rows["time"].cast(pa.timestamp("us", "UTC"))
        for role in ("weight", "trials", "entity"):
            if name := getattr(source, role):
                filled[name] = open_rows[role]
        completed = pa.table(filled | {name: labels[name] for name in columns})
        return cls(LocalFrame.demand(completed), _check(completed, plan.reading(source), header), header, held, True)

    @cached_property
    def ids(self) -> pa.Array:
        """Those under which the state holds the rows. They are null if the spec has none."""
        if not self.header.spec.id:
            return pa.nulls(self.rows.count, pa.string())
        return stored_ids(plain_ids(self.rows), self.header)

    @property
    def change_columns(self) -> list[str]:
        return batches.change_columns(self.frame.names)

    @property
    def commits(self) -> np.ndarray:
        return np.nan_to_num(Column.of(COMMIT, self.frame.column(COMMIT)).numbers()).astype(np.int64)

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.rows)

    def measure_commits(self) -> tuple[int, int]:
        return int(self.commits.min()), int(self.commits.max())

    def remember(self) -> dict[Source, SourceFacts]:
        return headers.remember(self.frame, self.rows)

    def hash_rows(self, names: Sequence[str]) -> np.ndarray:
        used = local_fingerprint.plain_columns(self.frame, names, self.rows.plan.level_columns)
        return local_fingerprint.row_hashes([*used.values()])

    def compute_digest(self) -> str:
        """Any changed value in a column that the spec names changes it."""
        return local_fingerprint.written(self.hash_rows(sorted([*self.rows.plan.input_columns, *self.change_columns])))

    def is_among(self, fingerprints: Collection[str], source: Source) -> bool:
        """Whether the rows have one of these with their labels as numbers, or as a usual text of a number."""
        rows = self.rows
        if not rows.plan.spec.id:
            return local_fingerprint.is_among(self.frame, fingerprints)
        if source.target is None:
            return False
        target = rows.columns[source.target]
        y = pa.array(target.numbers(), from_pandas=True)
        if y.null_count > target.is_null(or_nan=True).sum():
            return False  # the labels are words, which have one spelling
        bare = y.cast(pa.string())
        with_point = pc.replace_substring_regex(bare, r"^(-?\d+)$", r"\1.0")
        spellings = [y, with_point, bare]
        for yes, no in batches.TRUTHS:
            spellings.append(pc.if_else(pc.equal(y, 1), yes, pc.if_else(pc.equal(y, 0), no, with_point)))
        ids = [rows.columns[name].text() for name in rows.plan.spec.id]
        label_time = local_fingerprint.plain_columns(self.frame, source.label_columns[1:]).values()
        hashes = (local_fingerprint.row_hashes([*ids, spelling, *label_time]) for spelling in spellings)
        return any(local_fingerprint.written(of_rows) in fingerprints for of_rows in hashes)

    def first(self, count: int, order: Sequence[str]) -> "Batch":
        ordered = pa.table({name: self.rows.columns[name].values for name in order})
        first = pc.sort_indices(ordered, [(name, "ascending") for name in order]).to_numpy()[:count]
        rows = _check(self.rows.table.take(first), self.rows.plan, self.header)
        return replace(self, frame=self.frame.taken(first), rows=rows)

    def find_corrections(self, tally: Tally) -> bool:
        """Whether a row has another level, time, weight, value or entity than the one that is held."""
        held, cut = self.held.ledgers[tally.index], self.header.cut
        later = Ledger.of_rows(self.rows, tally, cut, self.ids).trimmed_to(cut).open_rows
        earlier = held.open_rows.filter(pc.field("row_id").isin(self.ids))
        both = pa.concat_tables([earlier, later])
        as_held, as_sent = np.split(grouped(both, both.column_names).codes, [len(earlier)])
        held_slots, sent_slots = np.split(grouped(both, _SLOT).codes, [len(earlier)])
        is_lost = ~np.isin(as_held, as_sent)

        # Only a level that is still held is compared, so that a repeated batch cannot bring a forgotten one back.
        is_gained = ~np.isin(as_sent, as_held) & np.isin(sent_slots, held_slots)
        is_back_in_window = ~pc.is_in(later["row_id"], held.replaceable_ids).to_numpy()
        return bool(is_lost.any() or is_gained.any() or is_back_in_window.any())

    def list_events(self, sources: Sequence[Source], cut: int | None) -> Events:
        return Events(self, sources, cut)

    def build_ledger(self, tally: Tally, cut: int | None, again: "Batch | None" = None) -> Ledger:
        """Of the rows. Those that come `again`, or are deleted, take the place of their earlier selves."""
        ledger = Ledger.of_rows(self.rows, tally, cut, self.ids)
        parts = self._at_held_levels(ledger) if self.is_feed else [ledger.table]
        if again is not None:
            entry = RELABELLED if self.is_feed else REPLACED
            parts.append(with_columns(pa.table({"row_id": again.ids}), {"entry": entry}))
        return Ledger(tally, stacked(parts))

    def count_ids(self, sources: Sequence[Source]) -> pa.Table:
        return counted_ids(self.rows, sources)

    read_rates = staticmethod(state_levels.read_rates)

    def _at_held_levels(self, ledger: Ledger) -> list[pa.Table]:
        """The spans of a feed, moved to the levels that the open rows have."""
        placing = ["feature", "depth", "level", "entity"]
        places = self.held.ledgers[ledger.tally.index].open_rows.select(["row_id", *placing])
        spans = ledger.table.filter(IS_SPAN & IS_WHOLE_TABLE).drop_columns(placing)
        placed = places.join(spans, "row_id", join_type="inner", use_threads=False)
        return [placed, ledger.table.filter(pc.field("entry") == LABEL)]


def _check(table: pa.Table, plan: Plan, header: Header) -> Rows:
    rows = read_and_check(table, plan, edges=header.edges, fitted=header)
    if header.cut is not None:
        refuse_telling_label_times(rows, is_batch=True)
    return rows


def _conformed(table: pa.Table, rates: LocalRates) -> pa.Table:
    """Each level column that differs from the fit's in type or spelling is replaced by the text that the fit stored."""
    header = rates.header
    for name in {*header.plan.level_columns} - header.plan.lists.keys():
        column, matcher = Column.of(name, table[name]), Matcher(Fit.of(header, name), StoredTexts(header, rates.levels))
        if matcher.rule(column.kind)._replace(normalize=False) != matching.UNCHANGED:
            texts = arrow_keys.stored_text(column.values.combine_chunks(), matcher)
            table = table.set_column(table.column_names.index(name), name, texts)
    return table
