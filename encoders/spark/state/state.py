"""The one mergeable state, from which both `fit` and `update` read their rates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core.instants import DAY
from outfold.serving import entries
from outfold.serving.columns import priors
from outfold.serving.entries import ID, LABEL, OPEN_ROW, RELABELLED, REPLACED, SPAN
from outfold.serving.header import Header
from outfold.spark.engine.columns import named, stacked, total
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs import fingerprint
from outfold.spark.inputs.rows import Rows
from outfold.spark.serving import stored_rows
from outfold.spark.state.ledger import Ledger, as_entries, entries_of, less_replaced
from outfold.spark.state.timeline import time_of
from outfold.spark.stats.aggregation import Statistics
from outfold.spec.sources import Source


@dataclass(frozen=True)
class State:
    ledgers: Mapping[int, Ledger]  # by the tally's index. A batch may bring nothing to some
    # Each counted id as 64 bits, the `sources` that counted it as a set of bits, and the last cut at which any does.
    ids: DataFrame | None = None

    @classmethod
    def of_rows(cls, rows: Rows, cut: int | None) -> "State":
        ledgers = {tally.index: Ledger.of_rows(rows, tally, cut, rows.key(rows.spec.id)) for tally in rows.plan.tallies}
        return cls(ledgers, counted_ids(rows, rows.plan.sources))

    @classmethod
    def of_fit(cls, rows: Rows, header: Header, levels: DataFrame) -> "State":
        rows.refuse_changed()
        if header.cut is None:
            return cls.of_levels(header, levels, counted_ids(rows, rows.plan.sources))
        return cls.of_rows(rows, header.cut).trimmed_to(header.cut)

    @classmethod
    def of_levels(cls, header: Header, levels: DataFrame, ids: DataFrame | None) -> "State":
        """Without a cut, the sums of the levels and the priors are all that there is to merge."""
        prior_rows = stored_rows.from_driver(levels.sparkSession, priors(header))
        ledgers = {}
        for tally in header.plan.tallies:
            whole_table = prior_rows.where(F.col("feature") == tally.aggregates[0].name).drop("feature")
            ledgers[tally.index] = Ledger.restored(header, tally, as_entries(stacked([levels, whole_table]), SPAN))
        return cls(ledgers, ids)

    @classmethod
    def restored(cls, header: Header, levels: DataFrame, stored: DataFrame, segments: Sequence[str]) -> "State":
        """From the entries in a stored version's `segments`, oldest first."""
        ids = None
        if entries.keeps_ids(header.plan):
            ids = entries_of(stored, ID).select("entry", "id_hash", "sources", "visible_until")
        if header.cut is None:
            return cls.of_levels(header, levels, ids)
        ledgers = {}
        for tally in header.plan.tallies:
            its_own = stored.where(F.col("tally") == tally.index)
            held = entries_of(its_own, SPAN, OPEN_ROW, LABEL)
            if len(segments) > 1:
                held = less_replaced(held, entries_of(its_own, REPLACED, RELABELLED), segments)
            ledgers[tally.index] = Ledger.restored(header, tally, held)
        return cls(ledgers, ids).trimmed_to(header.cut)

    def merged(self, later: "State") -> "State":
        ledgers = {**later.ledgers, **self.ledgers}
        for index in self.ledgers.keys() & later.ledgers.keys():
            ledgers[index] = self.ledgers[index].merged(later.ledgers[index])
        both = [ids for ids in (self.ids, later.ids) if ids is not None]
        return State(ledgers, stacked(both) if both else None)

    def without_ids(self, rows: Rows) -> "State":
        if self.ids is None:
            return self
        hashes = rows.df.select(fingerprint.id_hash(rows.df.schema, rows.spec).alias("id_hash"))
        return replace(self, ids=self.ids.join(hashes, "id_hash", how="left_anti"))

    def trimmed_to(self, cut: int | None) -> "State":
        """Without what no later cut can need. It must hold every row, and so have no earlier selves left to replace."""
        ledgers = {index: replace(ledger.unexpired(cut), again=None) for index, ledger in self.ledgers.items()}
        return State(ledgers, self._unexpired_ids(cut))

    def read_at(self, cut: int | None, workspace: Workspace, still: Mapping[int, DataFrame] = {}) -> list[Statistics]:
        """Each tally's sums by level, with any `still` ones."""
        statistics = []
        for index, ledger in sorted(self.ledgers.items()):
            sums = stacked([ledger.read_at(cut), still[index]]) if still else ledger.read_at(cut)
            statistics.append(Statistics.aggregate_sums(ledger.tally, sums, ledger.measures_read, workspace))
        return statistics

    def entries(self, cut: int | None) -> list[DataFrame]:
        """What a later update needs, in those of the table's columns that it fills."""
        frames = [] if cut is None else [ledger.entries(cut) for ledger in self.ledgers.values()]
        ids = self._unexpired_ids(cut)
        return frames if ids is None else [*frames, ids]

    def _unexpired_ids(self, cut: int | None) -> DataFrame | None:
        if cut is None or self.ids is None:
            return self.ids
        return self.ids.where(F.col("visible_until").isNull() | (F.unix_micros("visible_until") >= cut))


def counted_ids(rows: Rows, sources: Sequence[Source]) -> DataFrame | None:
    """Those that any of these sources counts."""
    if not (sources and entries.keeps_ids(rows.plan)):
        return None
    by_bit = {entries.bit_of(source, rows.plan): source for source in sources}
    bits = [F.when(rows.labels(source).weight > 0, bit).otherwise(0) for bit, source in by_bit.items()]
    last_cut = F.lit(None).cast("long")
    if reach := entries.longest_reach(rows.plan):
        leaves = time_of(rows) + reach
        last_cut = leaves - F.pmod(leaves, F.lit(DAY)) + DAY  # a whole day costs almost no bytes
    columns = {
        "entry": F.lit(ID),
        "id_hash": fingerprint.id_hash(rows.df.schema, rows.spec),
        "sources": total(bits),
        "visible_until": F.timestamp_micros(last_cut),
    }
    return rows.df.select(*named(columns)).where(F.col("sources") > 0)
