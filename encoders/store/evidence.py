"""The sums behind a feature's levels, each beside the rate that it shrinks to."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from outfold.core import keys
from outfold.core.errors import OutfoldError, listed, suggestion
from outfold.serving.header import Header
from outfold.serving.matching import Fit, Matcher
from outfold.storage.tables import Frame
from outfold.store.snapshot import stored_rows

_COLUMNS = ["level", "depth", "class", "rows", "n", "sum", "parent", "shrinks_to", "m", "te"]


def of(header: Header, levels: Frame, name: str, level: Sequence[Any] | None) -> Frame:
    aggregates = header.plan.aggregates
    if name not in aggregates:
        raise OutfoldError(f"the rates have no feature {name!r}. {suggestion(name, aggregates)}")
    feature, level_by_depth = aggregates[name].feature, {}
    if level is not None:
        if len(level) != len(feature.path):
            raise OutfoldError(
                f"a level of {feature.name!r} needs one value for each of {listed(feature.path)}, in order."
            )
        pairs = zip(level, feature.path, strict=True)
        texts = [stored_texts([value], column, header, levels)[0] for value, column in pairs]
        level_by_depth = {tier.depth: keys.key(texts[: len(tier.columns)]) for tier in feature.tiers}
    engine = stored_rows(isinstance(levels, pa.Table))
    rows = engine.of_feature(levels, name, level_by_depth)
    return engine.with_parents(rows, feature, heeds_parents=not aggregates[name].longer).select(_COLUMNS)


def stored_texts(values: Iterable[Any], column: str, header: Header, levels: Frame) -> list[str | None]:
    """The texts under which a version stores these Python values of a level column."""
    stored = stored_rows(isinstance(levels, pa.Table)).StoredTexts(header, levels)
    matcher = Matcher(Fit.of(header, column), stored)
    names_of_bins = matcher.bin_labels if column in header.edges else []
    return [value if isinstance(value, str) and value in names_of_bins else matcher.text(value) for value in values]
