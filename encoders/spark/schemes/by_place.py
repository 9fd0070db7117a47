"""Short lists under `kfold`: each place in a list is joined as a plain feature is, so that no row is shuffled."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F

from outfold.spark.engine import joins
from outfold.spark.engine.assertions import failing_where
from outfold.spark.engine.columns import own
from outfold.spark.engine.long_form import CHANGED
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs import level_columns, list_columns
from outfold.spark.inputs.rows import Rows
from outfold.spark.schemes.cross_fitting import SPLIT, CrossFitting, read_joined
from outfold.spark.stats.visible import Places, VisibleSums
from outfold.spec.plan import Grouping

_MOST_VALUES = 120  # that a row works out before it pools them


def visible_sums(fitting: CrossFitting, split: Column, workspace: Workspace, splits: int) -> VisibleSums | None:
    """What `CrossFitting.visible_sums` gives. It is None unless there are lists, all short and of few levels."""
    rows, groupings = fitting.rows, fitting.rows.plan.groupings
    if not (rows.plan.lists and _are_short(rows)):
        return None
    df, lists = rows.df.withColumn(SPLIT, split), rows.plan.lists
    for name in lists:
        df = list_columns.with_items(df, name, rows.plan, _items(name), rows.longest_list(name))
        df = df.withColumn(_size(name), F.size(_items(name)))

    # A grouping's own level table serves the first place, and each later place probes it again.
    tables = [fitting.level_table(columns, _key(rows, columns, place=0)) for columns in groupings]
    later = [(at, place) for at, columns in enumerate(groupings) for place in range(1, _places(rows, columns))]
    probes = [joins.Probe(at, _key(rows, groupings[at], place)) for at, place in later]
    payloads, picks, numbers = fitting.payloads(slice(splits), F.col(SPLIT))
    frame = joins.probed(df, payloads, tables, probes, picks, numbers, workspace)
    if frame is None:
        return None

    index_of = {grouping_and_place: len(tables) + index for index, grouping_and_place in enumerate(later)}
    by_place = []
    for place in range(max(map(rows.longest_list, lists))):
        readers = [read_joined(index_of.get((at, place), at)) for at in range(len(groupings))]
        by_place.append(fitting.with_prior_and_m(readers))

    of_lists = []
    for name in lists:
        size, longest = F.col(_size(name)), rows.longest_list(name)
        frame = failing_where(frame, [size > longest], CHANGED)
        of_lists.append(Places(name, size, by_place[:longest]))
    return VisibleSums(fitting.with_overall_sums(frame), by_place[0], of_short_lists=of_lists)


def _are_short(rows: Rows) -> bool:
    """Every row pays for each place of the longest list, where otherwise it would pay for its own items alone."""
    later_places = sum(_places(rows, columns) - 1 for columns in rows.plan.groupings)
    unpooled = {column.unpooled for column in rows.columns if column.aggregate.listed}
    values = sum(_places(rows, column.aggregate.feature.path) for column in unpooled)
    return later_places < list_columns.SHORT and values <= _MOST_VALUES


def _places(rows: Rows, columns: Sequence[str]) -> int:
    return max((rows.longest_list(name) for name in columns if name in rows.plan.lists), default=1)


def _key(rows: Rows, columns: Grouping, place: int) -> Column:
    """An empty list has the null level in its first place."""
    items = {name: F.get(_items(name), place) for name in rows.plan.lists}
    return level_columns.key(rows.df.schema, columns, rows.plan, rows.edges, items)


def _items(column: str) -> str:
    return own("items", column.encode().hex())


def _size(column: str) -> str:
    return own("size", column.encode().hex())
