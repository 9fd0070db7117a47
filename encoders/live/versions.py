"""What live rates ask of a version, and what they note of it."""

import re
from itertools import islice
from typing import Protocol
from uuid import uuid4

import pyarrow as pa

from outfold.core.errors import OutfoldError
from outfold.live.amounts import SMALLEST
from outfold.live.setups import FIRST_CUT, LAYOUT, Setup
from outfold.live.tracks import parts_of
from outfold.local.ledger import is_value
from outfold.local.rates import LocalRates
from outfold.serving import matching
from outfold.serving.header import Header

_SERVED_KINDS = ("text", "whole", "boolean", "date", "time")


class Version(Protocol):
    """A `RateTable`."""

    header: Header

    def local_rates(self) -> LocalRates: ...


def livable(rates: Version) -> LocalRates:
    if not hasattr(rates, "local_rates"):
        raise OutfoldError(f"a {type(rates).__name__} is no rate table. Pass `fit(...).rates`, or one that is loaded.")
    header, spec = rates.header, rates.header.spec
    header.refuse_unknown_keys()
    if spec.entity:
        raise OutfoldError("rates with an `entity` cannot be kept live. Fit without it, or serve a `Lookup`.")
    if spec.min_count > 1:
        raise OutfoldError(
            "rates with a `min_count` cannot be kept live: the rare levels were left out, so their earlier rows "
            "are lost. Fit without it, or serve a `Lookup`."
        )
    if spec.weight and header.plan.automatic:
        raise OutfoldError("rates with a `weight` and `smoothing: auto` keep no state. Fit with a number for it.")
    if spec.id and not header.has_every_id:
        raise OutfoldError("an earlier release stored these rates without their ids, which live rates need. Fit again.")
    for facts in header.tallies:
        if 0 < (facts.priors[0].get("squares") or 0) < SMALLEST * (facts.priors[0]["n"] or 0):
            raise OutfoldError("these rates' labels are too small to keep live. Rescale them, and fit again.")
    return rates.local_rates()


def setup_of(rates: LocalRates, history: int, keep: int, live: Setup | None = None) -> Setup:
    """The events that reach back from the `live` version stay, as far as `keep` before this one's cut."""
    header = rates.header
    start = kept_from = FIRST_CUT if header.cut is None else header.cut
    if live:
        start, kept_from = max(start, live.start), max(live.kept_from, start - keep)
    examples = {column: _find_examples(column, header, rates.levels) for column in header.plan.level_columns}
    return Setup(uuid4().hex, header, rates.version, start, history, examples, keep, kept_from, LAYOUT)


def _find_examples(column: str, header: Header, levels: pa.Table) -> dict[str, list[str]]:
    """Asks for every rule of `matching` once, and notes what that needed to know of the column's levels."""
    texts: set[str | None] = set()
    for tier in header.plan.tiers:
        if column in tier.columns:
            of_tier = levels.filter(is_value("feature", tier.feature) & is_value("depth", tier.depth))
            texts.update(parts_of(tier.columns, level)[column] for level in of_tier["level"].to_pylist())
    examples: dict[str, list[str]] = {}

    def stored(_: str, pattern: str) -> list[str]:
        if pattern not in examples:
            matches = filter(re.compile(pattern).fullmatch, filter(None, texts))
            examples[pattern] = list(matches if pattern == matching.TRUTHS else map(_masked, islice(matches, 1)))
        return examples[pattern]

    for served in _SERVED_KINDS:
        matching.rule_for(matching.Fit.of(header, column), served, stored)
    return examples


def _masked(text: str) -> str:
    """Only its form matters, and `forget` would not find it here."""
    return re.sub(r"[^\W\d]", "x", re.sub(r"\d", "0", text))
