"""The sums behind a feature's levels, each beside the rate that it shrinks to."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import keys, limits
from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.serving.header import Header
from outfold.serving.levels import KEY
from outfold.serving.matching import Fit, Matcher
from outfold.spec.plan import Aggregate
from outfold.storage.tables import Frame
from outfold.store.snapshot import engine_of

_TYPES = {**KEY, "parent": pa.string()}
_COLUMNS = ("level", "depth", "class", "rows", "n", "sum", "parent", "shrinks_to", "m", "te")
_SCHEMA = pa.schema({name: _TYPES.get(name, pa.float64()) for name in _COLUMNS})
_MOST_ROWS = 2_000_000  # that come from Spark to the driver


def of(header: Header, levels: Frame, name: str, level: Sequence[Any] | None) -> pa.Table:
    aggregates = header.plan.aggregates
    if name not in aggregates:
        raise OutfoldError(f"the rates have no feature {name!r}. {suggestion(name, aggregates)}")
    path, texts = aggregates[name].feature.path, None
    if level is not None:
        if len(level) != len(path):
            raise OutfoldError(f"a level of {name!r} needs one value for each of {listed(path)}, in order.")
        texts = [stored_texts([value], column, header, levels)[0] for value, column in zip(level, path, strict=True)]
    return pa.Table.from_pylist(find_rows(levels, aggregates[name], texts), _SCHEMA)


def find_rows(levels: Frame, aggregate: Aggregate, texts: Sequence[str | None] | None) -> list[dict[str, Any]]:
    """Those of all its levels, or only of the level with these `texts` and of its parents."""
    widths = {tier.depth: len(tier.columns) for tier in aggregate.tiers}
    wanted = {depth: keys.key(texts[:width]) for depth, width in widths.items()} if texts else {}
    if not isinstance(levels, pa.Table):
        from outfold.spark.engine.differences import collect_arrow

        levels = levels.where(levels.feature == aggregate.name)
        if wanted:
            levels = levels.where(levels.level.isin(*wanted.values()) | levels.level.isNull())
        levels = collect_arrow(levels.limit(_MOST_ROWS + 1))
        limits.at_most(_MOST_ROWS, len(levels), "rows of evidence, at least", "Name a `level`, or query `levels`.")
    levels = levels.filter(pc.field("feature") == aggregate.name)
    if wanted:
        levels = levels.filter(pc.field("level").isin(pa.array(wanted.values(), pa.string())))
    rows = levels.to_pylist()
    if wanted:  # the same text may be another level at another depth
        rows = [row for row in rows if row["level"] == wanted[row["depth"]]]

    # A window that shrinks toward a longer one has that one's rate as its `prior`, and does not heed its parents.
    te = {} if aggregate.longer else {(row["depth"], row["level"], row["class"]): row["te"] for row in rows}
    for row in rows:
        above = row["depth"] + 1
        if above in widths:
            parts = row["level"].split(keys.SEPARATOR)[: widths[above]]
            row["parent"] = keys.key([*map(keys.unescaped, parts)])
        row["shrinks_to"] = te.get((above, row.get("parent"), row["class"]), row["prior"])
    return rows


def matcher_of(column: str, header: Header, levels: Frame) -> Matcher:
    return Matcher(Fit.of(header, column), engine_of(levels).StoredTexts(header, levels))


def stored_texts(values: Iterable[Any], column: str, header: Header, levels: Frame) -> list[str | None]:
    """The texts under which a version stores these Python values of a level column."""
    matcher = matcher_of(column, header, levels)
    names_of_bins = matcher.bin_labels if column in header.edges else []
    return [value if isinstance(value, str) and value in names_of_bins else matcher.text(value) for value in values]
