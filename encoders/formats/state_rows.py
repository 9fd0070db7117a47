"""The state that formats 1 and 2 kept for updates, as the entries of format 3.

Format 1 had rows of the kinds `span` and `row` under the version's own name. Format 2 had rows of the kind `segment`,
with the segment's name in `version`. Neither kept every id, but only a sample.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.formats import headers
from outfold.spark.engine.columns import index_in, named, pick, stacked
from outfold.spark.engine.differences import from_arrow
from outfold.spec.plan import Plan

_Samples = dict[str, list[list[int]]]  # by the source's name
_AS_THEY_WERE = ("feature", "depth", "level", "class", "sum", "squares", "row_id", "visible_until")
_ON_THE_DRIVER = pa.schema(
    {"segment": pa.string(), "entry": pa.string(), "details": pa.string(), "id_hash": pa.int64(), "sources": pa.int32()}
)


class EarlierVersion(NamedTuple):
    name: str
    facts: Mapping[str, Any]  # its `details`
    plan: Plan

    @property
    def segments(self) -> tuple[str, ...]:
        return headers.segments(self.name, self.facts)

    @property
    def is_format_2(self) -> bool:
        return bool(self.facts.get("lineage", {}).get("segments"))


def entries(table: DataFrame, versions: Sequence[EarlierVersion]) -> DataFrame:
    """Those of all the versions' segments."""
    of_format_1 = {each.name: each for each in versions if not each.is_format_2}
    plan_of_segment: dict[str, Plan] = {}
    for version in versions:
        if version.is_format_2:
            plan_of_segment |= dict.fromkeys(version.segments, version.plan)

    frames, samples = [], {}
    if of_format_1:
        frames.append(_of_format_1(table, of_format_1))
        for version in of_format_1.values():
            samples[version.segments[0]] = {version.plan.sources[0].name: version.facts.get("sample", [])}
    if plan_of_segment:
        in_segments = table.where((F.col("kind") == "segment") & F.col("version").isin(*plan_of_segment))
        frames.append(_of_format_2(in_segments))
        for row in in_segments.where(F.col("spec") == "samples").select("version", "details").collect():
            samples[row.version] = _by_source(json.loads(row.details), plan_of_segment[row.version])
    return stacked([*frames, from_arrow(table.sparkSession, _sampled_ids(samples))])


def _of_format_1(table: DataFrame, versions: Mapping[str, EarlierVersion]) -> DataFrame:
    rows = table.where(F.col("kind").isin("span", "row") & F.col("version").isin(*versions))
    segment = pick([each.segments[0] for each in versions.values()], index_in(versions, F.col("version")))
    columns = {"segment": segment, "tally": F.lit(0), **_by_entry(F.col("kind"))}
    return rows.select(*_AS_THEY_WERE, *named(columns))


def _of_format_2(rows: DataFrame) -> DataFrame:
    columns = {
        "segment": F.col("version"),
        "tally": F.col("m").cast("int"),
        "entity": F.col("details"),
        "moment": F.col("cut"),
        **_by_entry(F.col("spec")),
    }
    return rows.where(F.col("spec") != "samples").select(*_AS_THEY_WERE, *named(columns))


def _by_entry(entry: Column) -> dict[str, Column]:
    """An open row borrowed three of a span's columns."""
    columns = {"entry": entry}
    for of_span, of_open_row in (("visible_after", "time"), ("n", "weight"), ("rows", "trials")):
        columns[of_span] = F.when(entry == "span", F.col(of_span))
        columns[of_open_row] = F.when(entry == "row", F.col(of_span))
    return columns


def _by_source(by_tally: Sequence[Any], plan: Plan) -> _Samples:
    """A tally had a sample for each batch, or else the number of an earlier tally that had the same."""
    samples = {}
    for source in plan.sources:
        by_batch = by_tally[plan.longest(source).index]
        if isinstance(by_batch, int):
            by_batch = by_tally[by_batch]
        samples[source.name] = [pair for sample in by_batch for pair in sample]
    return samples


def _sampled_ids(by_segment: Mapping[str, _Samples]) -> pa.Table:
    """Each segment's sample, and the ids in it as the only ones that are known to have been counted."""
    rows: list[dict[str, Any]] = []
    for segment, samples in by_segment.items():
        rows.append({"segment": segment, "entry": "sample", "details": json.dumps(samples)})
        for at, sample in enumerate(samples.values()):
            rows += [
                {"segment": segment, "entry": "id", "id_hash": id_hash, "sources": 1 << at} for id_hash, _ in sample
            ]
    return pa.Table.from_pylist(rows, _ON_THE_DRIVER)
