"""A version that is about to be stored, and the change to the table that stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pyspark.sql import DataFrame

from outfold.engine.columns import stacked
from outfold.rates import segments, version_rows
from outfold.rates.commits import Change, Snapshot, among
from outfold.rates.lineage import Lineage, samples_of
from outfold.rates.segments import Increment
from outfold.serving.header import Header


@dataclass(frozen=True)
class Draft:
    version: str
    header: Header
    lineage: Lineage
    levels: DataFrame
    histories: Sequence[DataFrame]  # for each strand, if there is a cut
    increment: Increment | None
    in_segments: bool  # which is format 2
    _segment: str = field(default_factory=segments.new_name)

    @property
    def own_rows(self) -> DataFrame:
        """Those that bear the version's name."""
        return self._own_rows((self._segment,) if self.in_segments else ())

    def change(self, seen: Snapshot) -> Change:
        """It replaces any version of this name, with the segments that only that version listed."""
        base, listed_in = self._base_in(seen)
        rows, written = [self.own_rows], [self.version]
        if self.in_segments:
            rows, written = (
                [self._own_rows((*base, self._segment)), self._segment_rows(base)],
                [*written, self._segment],
            )
        unlisted = segments.left_unlisted(seen, [*seen.written.keys() & written]) - {*base}
        relies_on = None if unlisted else [self.version, *listed_in]
        return Change(among([*written, *unlisted]), stacked(rows), relies_on)

    def _base_in(self, seen: Snapshot) -> tuple[tuple[str, ...], list[str]]:
        """The segments to build on and a version that lists them, unless the table does not hold them."""
        if self.increment and len(self.increment.base) < segments.MOST:
            for version in reversed(seen.written):
                if {*self.increment.base} <= segments.listed_by(seen, [version]):
                    return self.increment.base, [version]
        return (), []

    def _own_rows(self, names: tuple[str, ...]) -> DataFrame:
        lineage = self.lineage.model_copy(update={"segments": names})
        if not names:
            return version_rows.rows_of(self.version, self.header, lineage, self.levels, self.histories)
        without_samples = self.header.with_samples([() for _ in self.header.strands])
        return version_rows.rows_of(self.version, without_samples, lineage, self.levels, [])

    def _segment_rows(self, base: Sequence[str]) -> DataFrame:
        samples = [samples_of(each, self.lineage.of_strand(at)) for at, each in enumerate(self.header.strands)]
        if not (base and self.increment):
            return segments.rows_of(self._segment, self.histories, samples, self.levels)
        new_samples = [each[before:] for each, before in zip(samples, self.increment.batches_before, strict=True)]
        return segments.rows_of(self._segment, self.increment.histories, new_samples, self.levels)
