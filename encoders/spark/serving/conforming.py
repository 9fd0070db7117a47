"""The rules of `matching.py`, carried out in Spark: a frame's level columns, written as a version stored them."""

from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core import keys
from outfold.core.instants import DAY
from outfold.serving import matching
from outfold.serving.header import Header
from outfold.serving.matching import Fit, Rule
from outfold.spark.engine.assertions import failing_where
from outfold.spark.engine.columns import col, index_in, one_of
from outfold.spark.engine.timestamps import iso_micros, iso_text
from outfold.spark.inputs import bin_columns, key_columns, level_columns
from outfold.spark.inputs.validation import Fault, survey

_Texts = dict[str, list[str]]  # by column

# A version's levels do not change, so what was read of them is kept for as long as their frame is.
_READ: WeakKeyDictionary[DataFrame, dict[str, _Texts]] = WeakKeyDictionary()


class StoredTexts:
    """Answers `matching`'s questions about a version's levels, with one Spark job for each pattern."""

    def __init__(self, header: Header, levels: DataFrame) -> None:
        self._plan, self._levels = header.plan, levels

    def __call__(self, column: str, pattern: str) -> list[str]:
        by_pattern = _READ.setdefault(self._levels, {})
        if pattern not in by_pattern:
            by_pattern[pattern] = self._read(pattern)
        return by_pattern[pattern].get(column, [])

    def _read(self, pattern: str) -> _Texts:
        levels, level, aggregates = self._levels, F.col("level"), self._plan.aggregates
        examples = F.array_distinct(F.array(F.min("text"), F.max("text")))
        if pattern == matching.TRUTHS:  # every text feature asks this, so only the few likely levels are split
            in_a_cross = level.contains(keys.SEPARATOR) & level.rlike(rf"(^|\|)({pattern})(\||$)")
            levels, examples = levels.where(level.isin(pattern.split("|")) | in_a_cross), F.collect_set("text")

        # The columns that make up the levels of a row's feature. A parent's are the first few of them.
        paths = F.array(*(F.lit([*aggregate.feature.path]) for aggregate in aggregates.values()))
        path = F.get(paths, index_in(aggregates, F.col("feature")))
        split = F.transform(F.split(level, r"\|"), lambda part: key_columns.unescaped(part))
        parts = F.when(F.size(path) - F.col("depth") > 1, split).otherwise(F.array(level))
        texts = levels.select(path.alias("path"), F.posexplode(parts).alias("position", "text"))
        column = F.get("path", F.col("position")).alias("column")  # Spark 3.5 cannot name this by itself
        by_column = texts.where(_is_all(pattern, F.col("text"))).groupBy(column)
        return dict(map(tuple, by_column.agg(examples).collect()))


def _is_all(pattern: str, text: Column) -> Column:
    return text.rlike(rf"^({pattern})\z")


def conform(df: DataFrame, header: Header, levels: DataFrame, collected: pa.Table | None = None) -> DataFrame:
    """The same rows, in which each level column that differs from the fit's is replaced by the text that it stored.

    Level columns that the frame lacks are passed over. Refuses, by name, a value that can match no level. Normalizing
    is left to the fit that follows, so that a batch which was fitted once is still known by its fingerprint.
    """
    plan = header.plan
    columns = [column for column in plan.level_columns if column in df.columns and column not in plan.lists]
    if collected is not None:  # the same rows, which may show that the levels need not be read
        columns = [name for name in columns if not _is_plain_text(df.schema[name], header, collected[name])]
    checked, changed = rewrite_columns(df, header, levels, columns)
    return checked.select(*(changed[name].alias(name) if name in changed else col(name) for name in df.columns))


def _is_plain_text(field: T.StructField, header: Header, values: pa.ChunkedArray) -> bool:
    """Text that was text at the fit is rewritten only where it spells true or false."""
    is_text = header.kinds[field.name] == key_columns.stored_kind(field) == "text"
    if not is_text or field.name in header.plan.normalized:
        return False
    return {*values.unique().to_pylist()}.isdisjoint(matching.TRUTHS.split("|"))


def rewrite_columns(
    df: DataFrame, header: Header, levels: DataFrame, columns: list[str]
) -> tuple[DataFrame, dict[str, Column]]:
    """The checked frame, and the stored text of each column whose own is not that already, short of normalizing."""
    schema, stored = df.schema, StoredTexts(header, levels)
    faults = bin_columns.faults(schema, columns, header.edges)
    texts = {}
    for name in columns:
        rule = matching.rule_for(Fit.of(header, name), key_columns.stored_kind(schema[name]), stored)
        if rule._replace(normalize=False) != matching.UNCHANGED:
            texts[name], refused = _rewritten(name, key_columns.text(schema[name]), rule)
            faults += refused
    return refuse_faults(df, faults), texts


def _rewritten(name: str, text: Column, rule: Rule) -> tuple[Column, list[Fault]]:
    """`Matcher.rewritten`, as an expression and the rows that it refuses. The result is yet to be normalized."""
    if rule.clock:
        return _on_clock(name, text, rule.clock)
    if rule.width is not None:
        trimmed = F.rtrim(text)
        text = F.when(F.length(trimmed) < rule.width, F.rpad(trimmed, rule.width, " ")).otherwise(trimmed)
    renamed = text
    if rule.normalize:
        text = level_columns.normalized(text)
    faults = []
    if rule.refusal:
        faults.append(Fault("feature", name, ~one_of(text, [*rule.renames, None]), rule.refusal))
    if rule.number:
        digits = F.substring_index(text, ".", 1).cast("decimal(38, 0)").cast("string")
        renamed = F.when(_is_all(matching.WHOLE, text), digits).otherwise(renamed)
    for level, spellings in rule.spellings.items():
        renamed = F.when(text.isin(spellings), level).otherwise(renamed)
    return renamed, faults


def _on_clock(name: str, text: Column, clock: str) -> tuple[Column, list[Fault]]:
    micros = iso_micros(text)
    faults = [Fault("feature", name, micros.isNull() & text.rlike("[0-9]"), matching.NOT_A_TIME)]
    if clock == "time":
        return F.coalesce(iso_text(micros), text), faults
    faults.append(Fault("feature", name, micros % DAY != 0, matching.NOT_MIDNIGHT))
    date = F.date_from_unix_date(F.floor(micros / DAY).cast("int"))
    return F.coalesce(date.cast("string"), text), faults


def refuse_faults(df: DataFrame, faults: list[Fault]) -> DataFrame:
    """A batch is checked now. A stream fails when it meets such a row."""
    if not df.isStreaming:
        if faults:
            survey(df, faults, {})
        return df
    for fault in faults:
        df = failing_where(df, [fault.where], f"feature {fault.column!r} holds a value, {fault.rule}.")
    return df
