"""Lists of levels in warehouse SQL: a row for each item, and the items' values pooled again."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from outfold.core.errors import OutfoldError, listed
from outfold.inputs.list_columns import literally
from outfold.spec import lists
from outfold.spec.plan import OutputColumn
from outfold.storage.sql_names import aliased, column, identifier, text

WHOLE_LIST = "__outfold_list"  # beside each item: its list, as one text

DIALECTS = ("spark", "databricks", "duckdb", "postgres")
_SPLIT = {"duckdb": "STRING_SPLIT", "postgres": "STRING_TO_ARRAY"}
_POOLS = {"mean": exp.Avg, "min": exp.Min, "max": exp.Max, "sum": exp.Sum}


def refuse_lacking(dialect: str, names: Sequence[str]) -> None:
    if names and dialect not in DIALECTS:
        raise OutfoldError(
            f"the SQL for {dialect} cannot pool the lists in {listed(names)}. Use `apply` or `Lookup`, or join the "
            f"items to a feature table. Lists work in {listed(DIALECTS)}."
        )


def whole_list(value: exp.Column, dialect: str) -> exp.Expr:
    """A text that differs between any two lists, and is never null."""
    is_spark = dialect not in _SPLIT
    as_json = _call("TO_JSON", _call("ARRAY", value.copy()) if is_spark else value.copy())
    return exp.Coalesce(this=exp.cast(as_json, "text"), expressions=[text("")])


def items(source: exp.Table, name: str, split: str, carried: Sequence[str], dialect: str) -> exp.Query:
    """Each row's items in place of its list, and one null more, which stands in if no item holds anything."""
    value = column("s", name)

    def rows(item: exp.Expr) -> exp.Select:
        whole = exp.alias_(whole_list(value, dialect), WHOLE_LIST, quoted=True)
        selected = [whole, *(column("s", each) for each in carried), exp.alias_(item, name, quoted=True)]
        return exp.select(*selected).from_(aliased(source, "s"))

    each = _call("UNNEST" if dialect in _SPLIT else "EXPLODE", _pieces(value, split, dialect))
    found = rows(each)
    if split != lists.ARRAY:
        trimmed = _call("BTRIM" if dialect != "duckdb" else "TRIM", column("s", name), text(" "))
        selected = [column("s", each) for each in (WHOLE_LIST, *carried)]
        found = exp.select(*selected, exp.alias_(trimmed, name, quoted=True)).from_(found.subquery(identifier("s")))
    return exp.union(found, rows(exp.null()), distinct=False)


def pooled(by_item: exp.Select, keys: Sequence[str], values: Mapping[OutputColumn, str]) -> exp.Select:
    """`by_item` has the `keys`, each `item` once, and the columns that `values` name."""
    item, pools = column("e", "item"), []
    for added, name in values.items():
        of_items = _POOLS[str(added.pool)](this=exp.case().when(item.is_(exp.null()).not_(), column("e", name)))
        of_row = exp.case().when(exp.Count(this=item.copy()) > 0, of_items).else_(exp.Max(this=column("e", name)))
        pools.append(exp.alias_(of_row, added.name, quoted=True))
    grouped = exp.select(*(column("e", key) for key in keys), *pools).from_(by_item.subquery(identifier("e")))
    return grouped.group_by(*(column("e", key) for key in keys))


def _pieces(value: exp.Column, split: str, dialect: str) -> exp.Expr:
    if split == lists.ARRAY:
        return value.copy()
    whole: exp.Expr = exp.cast(value.copy(), "text")
    if split == lists.WORDS:
        whole, split = _call("TRANSLATE", whole, text(lists.WORD_BREAKS), text(" " * len(lists.WORD_BREAKS))), " "
    if dialect in _SPLIT:
        return _call(_SPLIT[dialect], whole, text(split))
    return _call("SPLIT", whole, text(literally(split)))


def _call(function: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=function, expressions=[*arguments])
