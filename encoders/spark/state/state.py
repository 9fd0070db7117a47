"""The one mergeable state, from which both `fit` and `update` read their rates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.serving.header import Header
from outfold.spark.engine.columns import stacked
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.rows import Rows
from outfold.spark.serving import stored_rows
from outfold.spark.state import counted_ids
from outfold.spark.state.entries import ID, as_entries, entries_of
from outfold.spark.state.ledger import Ledger
from outfold.spark.state.spans import Spans
from outfold.spark.stats.aggregation import Statistics
from outfold.spec.plan import Plan


@dataclass(frozen=True)
class State:
    ledgers: Mapping[int, Ledger]  # by the tally's index. A batch may bring nothing to some
    ids: DataFrame | None = None  # that have been counted

    @classmethod
    def of_rows(cls, rows: Rows, cut: int | None) -> "State":
        ledgers = {tally.index: Ledger.of_rows(rows, tally, cut) for tally in rows.plan.tallies}
        ids = counted_ids.of_rows(rows, rows.plan.sources) if counted_ids.are_kept(rows.plan) else None
        return cls(ledgers, ids)

    @classmethod
    def of_levels(cls, header: Header, levels: DataFrame, ids: DataFrame | None) -> "State":
        """Without a cut, the sums of the levels and the priors are all that there is to merge."""
        priors = stored_rows.from_driver(levels.sparkSession, stored_rows.priors(header))
        ledgers = {}
        for tally in header.plan.tallies:
            whole_table = priors.where(F.col("feature") == tally.aggregates[0].name).drop("feature")
            sums = stacked([stored_rows.conformed(levels), whole_table])
            source = tally.source
            ledgers[tally.index] = Ledger(Spans.restored(sums, tally, header.classes(source), header.of(source).origin))
        return cls(ledgers, ids)

    @classmethod
    def restored(cls, header: Header, levels: DataFrame, entries: DataFrame, segments: Sequence[str]) -> "State":
        """From the `entries` in a stored version's `segments`, oldest first."""
        ids = None
        if counted_ids.are_kept(header.plan):
            ids = entries_of(entries, ID).select(*counted_ids.COLUMNS)
        if header.cut is None:
            return cls.of_levels(header, levels, ids)
        ledgers = {tally.index: Ledger.restored(header, tally, entries, segments) for tally in header.plan.tallies}
        return cls(ledgers, ids).trimmed_to(header.cut)

    def merged(self, later: "State") -> "State":
        ledgers = {**later.ledgers, **self.ledgers}
        for index in self.ledgers.keys() & later.ledgers.keys():
            ledgers[index] = self.ledgers[index].merged(later.ledgers[index])
        ids = [each for each in (self.ids, later.ids) if each is not None]
        return State(ledgers, stacked(ids) if ids else None)

    def trimmed_to(self, cut: int | None) -> "State":
        """Without what no later cut can need. It must hold every row, and so have no earlier selves left to replace."""
        ledgers = {index: ledger.trimmed_to(cut) for index, ledger in self.ledgers.items()}
        return State(ledgers, None if self.ids is None else counted_ids.unexpired(self.ids, cut))

    def read_at(self, cut: int | None, workspace: Workspace) -> list[Statistics]:
        """Each tally's sums by level."""
        statistics = []
        for _, ledger in sorted(self.ledgers.items()):
            spans = ledger.spans
            sums = spans.read_at(cut)
            statistics.append(Statistics.aggregate_sums(spans.tally, sums, spans.measures_read, workspace))
        return statistics

    def entries(self, cut: int | None) -> list[DataFrame]:
        """What a later update needs, in the table's columns."""
        entries = [] if cut is None else [ledger.entries(cut) for ledger in self.ledgers.values()]
        if self.ids is not None:
            entries.append(as_entries(counted_ids.unexpired(self.ids, cut), ID))
        return entries


def why_unmergeable(plan: Plan) -> str | None:
    """Rates that cannot be updated keep no state."""
    spec = plan.spec
    if spec.entity and not spec.scheme.has_cut:
        return (
            "rates with an `entity` cannot be updated, except under `as_of`: an entity counts once, with its mean, "
            "and the table does not hold which entities it has seen. Fit on all the rows."
        )
    if spec.min_count > 1:
        return (
            "rates with a `min_count` cannot be updated: the rare levels were left out of the table, so "
            "their earlier rows are lost to it. Fit on all the rows."
        )
    if spec.weight and plan.automatic:
        return (
            "rates with a `weight` and `smoothing: auto` cannot be updated: choosing m needs each row's weight. "
            "Fit with a number for `smoothing`, or fit on all the rows."
        )
    return None
