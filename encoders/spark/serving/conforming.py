"""The rules of `matching.py`, carried out in Spark: a frame's level columns, written as a version stored them."""

from functools import cached_property
from weakref import WeakKeyDictionary

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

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

# A version's levels do not change, so what was read of them is kept for as long as their frame is.
_READ: WeakKeyDictionary[DataFrame, dict[str, dict[str, list[str]]]] = WeakKeyDictionary()


class StoredTexts:
    """Answers `matching`'s questions about a version's levels, with one Spark job for each pattern."""

    def __init__(self, header: Header, levels: DataFrame) -> None:
        self._header, self._levels = header, levels

    def __call__(self, column: str, pattern: str) -> list[str]:
        by_pattern = _READ.setdefault(self._levels, {})
        if pattern not in by_pattern:
            by_pattern[pattern] = self._read_truths() if pattern == matching.TRUTHS else self._read_examples(pattern)
        return by_pattern[pattern].get(column, [])

    def _read_truths(self) -> dict[str, list[str]]:
        """Every text feature asks this. Few levels pass the first filter, so only those are split into parts."""
        level, words = F.col("level"), matching.TRUTHS.split("|")
        may_hold = level.isin(words)
        if any(len(grouping) > 1 for grouping in self._header.plan.groupings):
            may_hold |= level.contains(keys.SEPARATOR) & level.rlike(rf"(^|\|)({matching.TRUTHS})(\||$)")
        texts = self._texts(self._levels.where(may_hold)).where(F.col("text").isin(words))
        return dict(map(tuple, texts.groupBy("column").agg(F.collect_set("text")).collect()))

    def _read_examples(self, pattern: str) -> dict[str, list[str]]:
        texts = self._texts(self._levels).where(_is_all(pattern, F.col("text")))
        examples = F.array_distinct(F.array(F.min("text"), F.max("text")))
        return dict(map(tuple, texts.groupBy("column").agg(examples).collect()))

    @cached_property
    def _paths(self) -> Column:
        """The columns that make up the levels of a row's feature. A parent's are the first few of them."""
        aggregates = self._header.plan.aggregates
        paths = F.array(*(F.lit([*each.feature.path]) for each in aggregates.values()))
        return F.get(paths, index_in(aggregates, F.col("feature")))

    def _texts(self, levels: DataFrame) -> DataFrame:
        """A row for each `column` of each level, with its `text`."""
        level = F.col("level")
        is_joined = F.size(self._paths) - F.col("depth") > 1
        split = F.transform(F.split(level, r"\|"), lambda part: key_columns.unescaped(part))
        parts = F.when(is_joined, split).otherwise(F.array(level))
        placed = levels.select(self._paths.alias("path"), F.posexplode(parts).alias("at", "text"))
        return placed.select(F.get("path", F.col("at")).alias("column"), "text")


def _is_all(pattern: str, text: Column) -> Column:
    return text.rlike(rf"^({pattern})\z")


def conform(df: DataFrame, header: Header, levels: DataFrame) -> DataFrame:
    """The same rows, in which each level column that differs from the fit's is replaced by the text that it stored.

    Level columns that the frame lacks are passed over. Refuses, by name, a value that can match no level. Normalizing
    is left to the fit that follows, so that a batch which was fitted once is still known by its fingerprint.
    """
    plan = header.plan
    columns = [column for column in plan.level_columns if column in df.columns and column not in plan.lists]
    checked, changed = rewrite_columns(df, header, levels, columns)
    return checked.select(*(changed[name].alias(name) if name in changed else col(name) for name in df.columns))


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
