"""Lists of levels in warehouse SQL: a row for each item, and the items' values pooled again."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from outfold.core.errors import OutfoldError, listed
from outfold.core.names import SPARK_DIALECTS
from outfold.serving.header import Header
from outfold.sinks import sql_values
from outfold.sinks.sql_values import call, filled, named
from outfold.spec import lists
from outfold.spec.plan import OutputColumn
from outfold.storage.sql_names import aliased, as_users, column, identifier, users_column

WHOLE_LIST = "__outfold_list"  # beside each item: its list, as one text
_ITEM = "__outfold_item"

_SPLIT = {"duckdb": "STRING_SPLIT", "postgres": "STRING_TO_ARRAY"}


def lacking(header: Header, dialect: str) -> list[str]:
    """The list columns that the dialect cannot pool. In Snowflake an array's items are variants, and the text of a
    variant that is not text can drop digits or follow the session.
    """
    if dialect != "snowflake":
        return []
    arrays = [name for name, split in header.plan.lists.items() if split == lists.ARRAY]
    return [name for name in arrays if header.kinds[name] != "text" or name in header.plan.bins]


def refuse_lacking(header: Header, dialect: str) -> None:
    if names := lacking(header, dialect):
        raise OutfoldError(
            f"the SQL for {dialect} cannot pool the lists in {listed(names)}, whose items are not text. Fit on arrays "
            "of text, or use `apply` or `Lookup`."
        )


def whole_list(value: exp.Column, dialect: str) -> exp.Expr:
    """A text that differs between any two lists, and is never null."""
    if dialect in SPARK_DIALECTS:
        as_json = call("TO_JSON", call("ARRAY", value))
    elif dialect == "snowflake":
        as_json = call("TO_JSON", call("TO_VARIANT", value))
    else:
        as_json = call("TO_JSON_STRING" if dialect == "bigquery" else "TO_JSON", value)
    return call("COALESCE", exp.cast(as_json, "text"), "")


def items(source: exp.Table, name: str, split: str, carried: Sequence[str], dialect: str) -> exp.Query:
    """Each row's items in place of its list, and one null more, which stands in if no item holds anything."""
    value, beside = users_column("s", name), [users_column("s", each) for each in carried]

    def rows(item: exp.Expr) -> exp.Select:
        whole = named(whole_list(value, dialect), WHOLE_LIST)
        return exp.select(whole, *(each.copy() for each in beside), as_users(item, name)).from_(aliased(source, "s"))

    item, joined = _each_of(_pieces(value, split, dialect), dialect)
    found = rows(item).join(joined, join_type="cross") if joined else rows(item)
    if split != lists.ARRAY:
        trim = "BTRIM" if dialect in (*SPARK_DIALECTS, "postgres") else "TRIM"
        trimmed = as_users(call(trim, value, " "), name)
        found = exp.select(column("s", WHOLE_LIST), *beside, trimmed).from_(found.subquery(identifier("s")))
    return exp.union(found, rows(exp.null()), distinct=False)


def _each_of(pieces: exp.Expr, dialect: str) -> tuple[exp.Expr, exp.Expr | None]:
    """One item, and what must be joined for it where a SELECT list cannot make rows."""
    if dialect == "bigquery":
        return column(None, _ITEM), exp.Unnest(expressions=[pieces], alias=exp.TableAlias(columns=[identifier(_ITEM)]))
    if dialect == "snowflake":
        flattened = call("FLATTEN", exp.Kwarg(this=exp.Var(this="INPUT"), expression=pieces))
        joined = exp.Lateral(this=flattened, alias=exp.TableAlias(this=identifier(_ITEM)))
        return exp.cast(column(_ITEM, "value"), "text"), joined
    return call("EXPLODE" if dialect in SPARK_DIALECTS else "UNNEST", pieces), None


def pooled(by_item: exp.Select, keys: Sequence[str], values: Mapping[OutputColumn, str]) -> exp.Select:
    """`by_item` has the `keys`, each `item` once, and the columns that `values` name."""
    pools = []
    for added, name in values.items():
        pool = "AVG" if added.pool == "mean" else added.pool
        of_items = f'{pool}(CASE WHEN "e"."item" IS NOT NULL THEN x END)'
        of_row = filled(f'CASE WHEN COUNT("e"."item") > 0 THEN {of_items} ELSE MAX(x) END', x=column("e", name))
        pools.append(as_users(of_row, added.name))
    grouped = exp.select(*(column("e", key) for key in keys), *pools).from_(by_item.subquery(identifier("e")))
    return grouped.group_by(*(column("e", key) for key in keys))


def _pieces(value: exp.Column, split: str, dialect: str) -> exp.Expr:
    if split == lists.ARRAY:
        return value.copy()
    whole: exp.Expr = exp.cast(value.copy(), "text")
    if dialect in ("snowflake", "bigquery"):  # where a collation would decide what a separator matches
        whole = sql_values.exact(whole, dialect)
    if split == lists.WORDS:
        whole, split = call("TRANSLATE", whole, lists.WORD_BREAKS, " " * len(lists.WORD_BREAKS)), " "
    if dialect in SPARK_DIALECTS:  # whose separator is a pattern
        split = lists.literally(split)
    return call(_SPLIT.get(dialect, "SPLIT"), whole, split)
