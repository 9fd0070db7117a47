"""The one pass that checks the input, measures it, and notes what later passes and later batches are held against."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.guards.local_fingerprint import SAMPLED, Sample
from outfold.spark.engine.columns import named
from outfold.spark.inputs import fingerprint
from outfold.spark.inputs.labels import Labels
from outfold.spark.inputs.stability import BUCKETS_PER_STRATUM, Tripwire
from outfold.spark.inputs.validation import Fault, fault_counts, refuse_faults
from outfold.spec import Spec

_SLICES = 8  # of each bucket, which gives one row to the sample from each


class Measure(NamedTuple):
    """An aggregate that can be taken in two steps, over each bucket and then over the buckets: sum, min or max."""

    aggregate: Callable[[Column], Column]
    of: Column


class FirstPass(NamedTuple):
    guarded: DataFrame  # the rows, behind the tripwire
    rows: int
    fingerprints: list[str]  # for each target
    samples: list[Sample]  # for each target
    measured: dict[str, Any]


def run(
    df: DataFrame,
    spec: Spec,
    targets: Sequence[Labels],
    tripwire: Tripwire,
    faults: Sequence[Fault],
    measures: Mapping[str, Measure],
) -> FirstPass:
    """Aggregate the rows by the tripwire's bucket, and then the buckets. Refuse them if any has a fault."""
    has_id, wrong = bool(spec.id), fault_counts(faults)
    sums, noted = {"count": F.count("*"), **wrong}, {"lowest": F.min(tripwire.mark)}
    pieces_by_target = []
    for at, labels in enumerate(targets):
        row_hash = fingerprint.row_hash(df.schema, spec, labels.source)
        pieces = {f"piece{index}of{at}": F.sum(piece) for index, piece in enumerate(fingerprint.pieces(row_hash))}
        sums |= pieces
        pieces_by_target.append([F.sum(name) for name in pieces])
        if has_id:
            id_hash = F.when(labels.unit_weight > 0, fingerprint.id_hash(df.schema, spec))
            noted |= {f"id_hash{at}": F.min(id_hash), f"row_hash{at}": F.min_by(row_hash, id_hash)}
    groups = [tripwire.bucket.alias("bucket")]
    if has_id:
        groups.append(F.pmod(tripwire.mark, F.lit(_SLICES)))
    asked = {name: measure.aggregate(measure.of) for name, measure in measures.items()}
    buckets = df.groupBy(*groups).agg(*named(sums | noted | asked))

    merged = {name: F.coalesce(F.sum(name), F.lit(0)) for name in ("count", *wrong)}
    merged |= {name: measure.aggregate(F.col(name)) for name, measure in measures.items()}
    merged["fingerprints"] = F.array(*(fingerprint.written(merged["count"], each) for each in pieces_by_target))
    merged["buckets"] = F.collect_list(F.array(*(F.col(name).cast("long") for name in ("bucket", *noted))))
    found = buckets.agg(*named(merged)).collect()[0]

    refuse_faults(df, faults, [found[name] for name in wrong])
    lowest: dict[int, int] = {}
    for bucket, mark, *_ in found["buckets"]:
        lowest[bucket] = min(mark, lowest.get(bucket, mark))
    return FirstPass(
        guarded=tripwire.guarded(df, lowest),
        rows=found["count"],
        fingerprints=found["fingerprints"],
        samples=[_sample(found["buckets"], at) if has_id else () for at in range(len(targets))],
        measured={name: found[name] for name in measures},
    )


def _sample(buckets: Sequence[Sequence[int]], target: int) -> Sample:
    """The lowest id hashes of each stratum in turn, so that any first part of the sample is a sample too."""
    strata: tuple[list[tuple[int, int]], ...] = ([], [])
    for bucket, _, *hashes in buckets:
        id_hash, row_hash = hashes[2 * target : 2 * target + 2]
        if id_hash is not None:
            strata[bucket // BUCKETS_PER_STRATUM].append((id_hash, row_hash))
    in_turn = chain.from_iterable(zip_longest(*map(sorted, strata)))
    return tuple(filter(None, in_turn))[:SAMPLED]
