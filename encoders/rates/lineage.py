"""What a version remembers about the batches that went into it. Serving needs none of this."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from outfold.serving.header import Header

Sample = tuple[tuple[int, int], ...]
Files = tuple[tuple[str, int, str], ...]  # with `row_numbers`: each file's name in the ids, its rows and its digest

_SHARED_BY_SIZE = 2_048
_KEPT_OF_NEWEST = 256
_KEPT_OF_ANY = 4


class Lineage(BaseModel):
    """Stored in a version's `details`, beside its header."""

    model_config = ConfigDict(frozen=True)

    latest: int | None = None  # under `as_of`: the latest time of any row
    sample_sizes: tuple[int, ...] = ()  # how much of the header's sample is from each batch; empty after a fit
    sample_sizes_by_strand: tuple[tuple[int, ...], ...] = ()  # the same, if the spec is split
    files: Files = ()
    segments: tuple[str, ...] = ()  # in format 2: those that hold its history, oldest first

    def of_strand(self, at: int) -> "Lineage":
        if not self.sample_sizes_by_strand:
            return self
        return self.model_copy(update={"sample_sizes": self.sample_sizes_by_strand[at], "sample_sizes_by_strand": ()})


class Changes(NamedTuple):
    """What one `update` did, in rows."""

    added: int
    replaced: int
    expired: int


def rows_in(fingerprint: str) -> int:
    """A fingerprint starts with the count of its rows."""
    return int(fingerprint.partition("-")[0])


def samples_of(header: Header, lineage: Lineage) -> list[Sample]:
    """The sample of each batch. That of a batch from before samples were stored is empty."""
    sizes = lineage.sample_sizes or (len(header.sample), *[0] * (len(header.batches) - 1))
    samples, start = [], 0
    for size in sizes:
        samples.append(header.sample[start : start + size])
        start += size
    return samples


def thinned(samples: Sequence[Sample], batches: Sequence[str]) -> list[Sample]:
    """The samples, cut down so that a year of daily batches still fits in a header.

    Every batch keeps a few ids, so a batch that comes again whole is always caught. A large or a recent one
    keeps more, because it is likelier that only a part of it comes again.
    """
    all_rows = max(1, sum(map(rows_in, batches)))
    kept = []
    for index, (sample, batch) in enumerate(zip(samples, batches, strict=True)):
        for_its_size = math.ceil(_SHARED_BY_SIZE * rows_in(batch) / all_rows)
        for_its_age = _KEPT_OF_NEWEST // (len(batches) - index)
        kept.append(sample[: max(_KEPT_OF_ANY, for_its_size, for_its_age)])
    return kept
