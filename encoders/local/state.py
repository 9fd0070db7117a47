"""The one local state, which `save`, `update` and `Live` share. docs/format.md describes its entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core.instants import DAY
from outfold.guards import hashing
from outfold.local.ledger import Ledger, is_value, stacked, with_columns
from outfold.local.rows import Rows
from outfold.serving import entries
from outfold.serving.header import Header
from outfold.spec.sources import Source

# Each counted id as 64 bits, the `sources` that counted it as a set of bits, and the last cut at which any does.
_IDS = pa.schema({"entry": pa.string(), "id_hash": pa.int64(), "sources": pa.int32(), "visible_until": pa.int64()})
_NO_IDS = _IDS.empty_table()


@dataclass(frozen=True, eq=False)
class State:
    ledgers: Mapping[int, Ledger]  # by the tally's index. A batch may bring nothing to some
    ids: pa.Table = field(default_factory=_IDS.empty_table)  # that have been counted

    @classmethod
    def of_rows(cls, rows: Rows, cut: int | None) -> "State":
        ids = plain_ids(rows) if rows.plan.spec.id else None
        ledgers = {tally.index: Ledger.of_rows(rows, tally, cut, ids) for tally in rows.plan.tallies}
        return cls(ledgers, counted_ids(rows, rows.plan.sources))

    @classmethod
    def of_fit(cls, rows: Rows, header: Header, levels: pa.Table) -> "State":
        if header.cut is None:
            return cls.of_levels(header, levels, counted_ids(rows, rows.plan.sources))
        return cls.of_rows(rows, header.cut).trimmed_to(header.cut)

    @classmethod
    def of_levels(cls, header: Header, levels: pa.Table, ids: pa.Table = _NO_IDS) -> "State":
        """Without a cut, the sums of the levels and the priors are all that there is to merge."""
        ledgers = {}
        for tally, facts in zip(header.plan.tallies, header.tallies, strict=True):
            priors = pa.Table.from_pylist(facts.priors)
            parts = [with_columns(priors, {"class": pa.array(header.classes(tally.source) or [None])})]
            for feature, depth in entries.homes(tally)[:-1]:
                parts.append(levels.filter(is_value("feature", feature) & is_value("depth", depth)))
            ledgers[tally.index] = Ledger(tally, with_columns(stacked(parts), {"entry": entries.SPAN}))
        return cls(ledgers, ids)

    @classmethod
    def restored(cls, header: Header, levels: pa.Table, stored: pa.Table, segments: Sequence[str]) -> "State":
        """From the entries in a stored version's `segments`, oldest first."""
        ids = stacked([stored.filter(pc.field("entry") == entries.ID)], _IDS)
        if header.cut is None:
            return cls.of_levels(header, levels, ids)
        ledgers = {}
        for tally in header.plan.tallies:
            its_own = stored.filter(pc.field("tally") == tally.index)
            place = pc.index_in(its_own["segment"].cast(pa.string()), pa.array(segments)).to_numpy()
            ledgers[tally.index] = Ledger.restored(tally, stacked([its_own]), place)
        return cls(ledgers, ids).trimmed_to(header.cut)

    def merged(self, later: "State") -> "State":
        """The rows that come again take the place of their earlier selves."""
        ledgers = {**later.ledgers, **self.ledgers}
        for index in self.ledgers.keys() & later.ledgers.keys():
            ledgers[index] = self.ledgers[index].merged(later.ledgers[index])
        return State(ledgers, pa.concat_tables([self.ids, later.ids]))

    def without_ids(self, rows: Rows) -> "State":
        if not len(self.ids):
            return self
        return State(self.ledgers, self.ids.filter(~pc.field("id_hash").isin(id_hashes(rows))))

    def trimmed_to(self, cut: int | None) -> "State":
        """Without what no later cut can need. It must hold every row, and so have no earlier selves left to replace."""
        ledgers = {index: ledger.trimmed_to(cut) for index, ledger in self.ledgers.items()}
        return State(ledgers, self._unexpired_ids(cut))

    def read_at(self, header: Header) -> list[pa.Table]:
        """Each tally's sums by level and class, at the header's cut."""
        tallies = header.plan.tallies
        return [self.ledgers[tally.index].read_at(header.cut, header.of(tally.source).origin) for tally in tallies]

    def entries(self, cut: int | None) -> list[pa.Table]:
        """What a later update needs, in those of the table's columns that it fills."""
        tables = [] if cut is None else [ledger.entries(cut) for ledger in self.ledgers.values()]
        tables.append(self._unexpired_ids(cut))
        return [_with_timestamps(table) for table in tables if len(table)]

    def _unexpired_ids(self, cut: int | None) -> pa.Table:
        until = pc.field("visible_until")
        return self.ids if cut is None else self.ids.filter(until.is_null() | (until >= cut))


def plain_ids(rows: Rows) -> pa.Array:
    return rows.key(rows.plan.spec.id, slice(0, rows.count))


def id_hashes(rows: Rows) -> np.ndarray:
    """Spark's `xxhash64` of each row's id."""
    ids = plain_ids(rows)
    return hashing.of_texts(ids, hashing.first_seeds(rows.count)).view(np.int64)


def counted_ids(rows: Rows, sources: Sequence[Source]) -> pa.Table:
    """Those that any of these sources counts."""
    if not entries.keeps_ids(rows.plan):
        return _NO_IDS
    bits = np.zeros(rows.count, np.int32)
    for source in sources:
        bits[rows.labels[source].weight > 0] |= entries.bit_of(source, rows.plan)
    ids = {"entry": pa.repeat(entries.ID, rows.count), "id_hash": id_hashes(rows), "sources": bits}
    if reach := entries.longest_reach(rows.plan):
        ids["visible_until"] = ((rows.sequence + reach) // DAY + 1) * DAY  # a whole day costs almost no bytes
    return stacked([pa.table(ids).filter(bits > 0)], _IDS)


def _with_timestamps(table: pa.Table) -> pa.Table:
    timestamp = pa.timestamp("us", "UTC")
    return table.cast(
        pa.schema(each.with_type(timestamp) if each.name in entries.TIMES else each for each in table.schema)
    )
