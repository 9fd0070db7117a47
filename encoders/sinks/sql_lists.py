"""Lists of levels in warehouse SQL: a row for each item, and the items' values pooled again."""

from collections.abc import Sequence

from outfold.core.names import SPARK_DIALECTS
from outfold.sinks.sql_dialects import quoted, text, texts
from outfold.spec import lists
from outfold.spec.plan import OutputColumn

WHOLE_LIST = "__outfold_list"  # beside each item: its list, as one text

_SPLIT = {"duckdb": "STRING_SPLIT", "postgres": "STRING_TO_ARRAY"}
_AS_JSON = {
    **dict.fromkeys(SPARK_DIALECTS, "NATIVE_TO_JSON(NATIVE_ARRAY({}))"),
    "snowflake": "NATIVE_TO_JSON(NATIVE_TO_VARIANT({}))",
    "bigquery": "NATIVE_TO_JSON_STRING({})",
}


def whole_list(value: str, dialect: str) -> str:
    """A text that differs between any two lists, and is never null."""
    return f"COALESCE(CAST({_AS_JSON.get(dialect, 'NATIVE_TO_JSON({})').format(value)} AS TEXT), '')"


def items(column: str, split: str, carried: Sequence[str], dialect: str) -> str:
    """Each row's items in place of its list, and one null more, which stands in if no item holds anything."""
    name, is_spark = quoted(column), dialect in SPARK_DIALECTS
    pieces = f"s.{name}" if split == lists.ARRAY else _cut(f"CAST(s.{name} AS TEXT)", split, dialect)
    item, join = f"NATIVE_{'EXPLODE' if is_spark else 'UNNEST'}({pieces})", ""
    if dialect == "bigquery":  # in these two a SELECT list cannot make rows
        item, join = "__outfold_item", f"CROSS JOIN UNNEST({pieces}) AS items(__outfold_item)"
    elif dialect == "snowflake":
        item = "CAST(__outfold_item.value AS TEXT)"
        join = f"CROSS JOIN LATERAL NATIVE_FLATTEN(INPUT => {pieces}) AS __outfold_item"

    beside = "".join(f"s.{quoted(other)}, " for other in carried)
    start = f"SELECT {whole_list(f's.{name}', dialect)} AS {WHOLE_LIST}, {beside}"
    rows = f"{start} {item} AS {name} FROM source AS s {join}"
    if split != lists.ARRAY:
        trim = "BTRIM" if is_spark or dialect == "postgres" else "TRIM"
        rows = f"SELECT s.{WHOLE_LIST}, {beside} NATIVE_{trim}(s.{name}, ' ') AS {name} FROM ({rows}) AS s"
    return f"{rows} UNION ALL {start} NULL AS {name} FROM source AS s"


def _cut(whole: str, split: str, dialect: str) -> str:
    if dialect in ("snowflake", "bigquery"):  # where a collation would decide what a separator matches
        whole = f"EXACT_TEXT({whole})"
    if breaks := lists.BREAKS.get(split):
        whole, split = f"NATIVE_TRANSLATE({whole}, {texts([breaks, ',' * len(breaks)])})", ","
    if dialect in SPARK_DIALECTS:  # whose separator is a pattern
        split = lists.literally(split)
    return f"NATIVE_{_SPLIT.get(dialect, 'SPLIT')}({whole}, {text(split)})"


def pooled(added: OutputColumn, of_item: str) -> str:
    """An aggregate over `e`, which has each `item` once, and its value in the column `of_item`."""
    of_items = f"{'AVG' if added.pool == 'mean' else added.pool}(CASE WHEN e.item IS NOT NULL THEN e.{of_item} END)"
    return f"CASE WHEN COUNT(e.item) > 0 THEN {of_items} ELSE MAX(e.{of_item}) END AS {quoted(added.name)}"
