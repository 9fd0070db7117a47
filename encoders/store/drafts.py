"""A version that is about to be stored, and the rows that store it.

Its state lies in *segments*, which versions share. A fit writes one with its whole state. An update writes one with its
batch alone, and lists it after those of its base. A segment never changes but by `forget`, and is removed with the
last version that lists it.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold.core import instants
from outfold.serving.header import Header
from outfold.spark.engine.columns import stacked
from outfold.spark.rates.rates import Rates
from outfold.spark.serving import stored_rows
from outfold.spark.state.entries import SAMPLE
from outfold.spark.state.state import why_unmergeable
from outfold.store import rewrites
from outfold.store.rewrites import Rewrite
from outfold.store.snapshot import Snapshot, as_state

# An update reads all of its base's segments. Past this many it writes one anew, without what has expired or merged.
MOST_SEGMENTS = 60


@dataclass(frozen=True)
class Draft:
    version: str
    rates: Rates
    _segment: str = field(default_factory=lambda: f"segment-{uuid.uuid4().hex}")

    def served_rows(self, segments: Sequence[str] = ()) -> DataFrame:
        """Those that bear the version's name."""
        header, levels = self.rates.header, self.rates.levels
        own_row = {"kind": "version", **rewrites.text_of(header, segments)._asdict()}
        few = [own_row, *stored_rows.priors(header), *stored_rows.bin_rows(header)]
        parts = [stored_rows.from_driver(levels.sparkSession, few), levels.withColumn("kind", F.lit("level"))]
        return stacked(stored_rows.conformed(part, **on_every_row(self.version, header)) for part in parts)

    def rewrite(self, seen: Snapshot) -> Rewrite:
        """It replaces any version of this name, with the segments that only that version listed."""
        sharer = self._find_sharer(seen)
        shared = self.rates.base.segments if self.rates.base and sharer else ()
        rows = stacked([self.served_rows([*shared, self._segment]), self._segment_rows(is_whole=not shared)])

        unlisted = seen.only_listed_by([self.version]) - {*shared}
        where = f"{rewrites.of_versions([self.version])} OR {rewrites.of_segments([self._segment, *unlisted])}"
        # A version that is saved meanwhile could list a segment that is being removed.
        return Rewrite(where, rows, None if unlisted else [self.version, sharer or self.version])

    def _find_sharer(self, seen: Snapshot) -> str | None:
        """A stored version that lists all the segments that these rates build on."""
        base = self.rates.base
        if base is None or len(base.segments) >= MOST_SEGMENTS:
            return None
        for version in reversed(seen.versions):
            if {*base.segments} <= {*seen.segments(version)}:
                return version
        return None

    def _segment_rows(self, is_whole: bool) -> DataFrame:
        rates, header = self.rates, self.rates.header
        samples = {name: facts.sample for name, facts in header.sources.items()}
        if rates.base and not is_whole:
            for name, facts in rates.base.header.sources.items():
                stored = {*facts.sample}
                samples[name] = tuple(pair for pair in samples[name] if pair not in stored)
        sample = {"entry": SAMPLE, "details": rewrites.compact_json(samples)}

        parts = [stored_rows.from_driver(rates.spark, [sample])]
        if not why_unmergeable(header.plan):
            state = rates.read_state() if is_whole else rates.added
            parts += state.entries(header.cut) if state else []
        return stacked(as_state(part.withColumn("segment", F.lit(self._segment))) for part in parts)


def on_every_row(version: str, header: Header) -> dict[str, Any]:
    cut = None if header.cut is None else instants.utc(header.cut)
    return {"version": version, "cut": cut, "fitted_at": instants.utc(header.fitted_at)}
