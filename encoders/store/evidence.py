"""The sums behind a feature's levels, each beside the rate that it shrinks to."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import keys, limits
from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.serving.header import Header
from outfold.serving.matching import Fit, Matcher
from outfold.storage.tables import Frame
from outfold.store.snapshot import engine_of

_TYPES = {"level": pa.string(), "depth": pa.int32(), "class": pa.string(), "parent": pa.string()}
_COLUMNS = ("level", "depth", "class", "rows", "n", "sum", "parent", "shrinks_to", "m", "te")
_SCHEMA = pa.schema({name: _TYPES.get(name, pa.float64()) for name in _COLUMNS})
_MOST_ROWS = 2_000_000  # that come from Spark to the driver


def of(header: Header, levels: Frame, name: str, level: Sequence[Any] | None) -> pa.Table:
    aggregates = header.plan.aggregates
    if name not in aggregates:
        raise OutfoldError(f"the rates have no feature {name!r}. {suggestion(name, aggregates)}")
    feature, wanted = aggregates[name].feature, None
    if level is not None:
        if len(level) != len(feature.path):
            raise OutfoldError(
                f"a level of {feature.name!r} needs one value for each of {listed(feature.path)}, in order."
            )
        pairs = zip(level, feature.path, strict=True)
        texts = [stored_texts([value], column, header, levels)[0] for value, column in pairs]
        wanted = {tier.depth: keys.key(texts[: len(tier.columns)]) for tier in feature.tiers}
    rows = _find_rows(levels, name, wanted)

    widths = {tier.depth: len(tier.columns) for tier in feature.tiers}
    # A window that shrinks toward a longer one has that one's rate as its `prior`, and does not heed its parents.
    te = {} if aggregates[name].longer else {(row["depth"], row["level"], row["class"]): row["te"] for row in rows}
    for row in rows:
        above = row["depth"] + 1
        if above in widths:
            row["parent"] = keys.key([*map(keys.unescaped, row["level"].split(keys.SEPARATOR))][: widths[above]])
        row["shrinks_to"] = te.get((above, row.get("parent"), row["class"]), row["prior"])
    return pa.Table.from_pylist(rows, _SCHEMA)


def _find_rows(levels: Frame, name: str, wanted: dict[int, str | None] | None) -> list[dict[str, Any]]:
    """Those of a feature, or only its `wanted` level at each depth."""
    if isinstance(levels, pa.Table):
        levels = levels.filter(pc.field("feature") == name)
    else:
        from outfold.spark.engine.differences import collect_arrow

        levels = levels.where(levels["feature"] == name)
        if wanted:
            levels = levels.where(levels["level"].isin([*wanted.values()]) | levels["level"].isNull())
        levels = collect_arrow(levels.limit(_MOST_ROWS + 1))
        limits.at_most(_MOST_ROWS, len(levels), "rows of evidence, at least", "Name a `level`, or query `levels`.")
    if wanted:
        levels = levels.filter(pc.field("level").isin(pa.array(wanted.values(), pa.string())))
    return [row for row in levels.to_pylist() if not wanted or wanted[row["depth"]] == row["level"]]


def matcher_of(column: str, header: Header, levels: Frame) -> Matcher:
    return Matcher(Fit.of(header, column), engine_of(levels).StoredTexts(header, levels))


def stored_texts(values: Iterable[Any], column: str, header: Header, levels: Frame) -> list[str | None]:
    """The texts under which a version stores these Python values of a level column."""
    matcher = matcher_of(column, header, levels)
    names_of_bins = matcher.bin_labels if column in header.edges else []
    return [value if isinstance(value, str) and value in names_of_bins else matcher.text(value) for value in values]
