"""How a served value finds its level when it is not typed or spelled as it was at the fit.

A date may come back as a midnight timestamp, a boolean as 0 or 1, and `CHAR(4)` as a string. `rule_for` decides,
once for every route, how such a value's text is rewritten. Spark (`conforming.py`), `Lookup` and the SQL only carry
the rule out. A text that the fit stored is never rewritten, so two stored levels never merge.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from outfold.core import bins, instants, keys
from outfold.core.arrays import LIST_TYPES
from outfold.core.errors import OutfoldError, listed
from outfold.core.normalizing import normalized
from outfold.guards.refusals import NOT_A_LIST
from outfold.serving.header import Header
from outfold.spec import lists

MIDNIGHT = "T00:00:00.000000Z"

# Patterns for the whole of a level's text, which Java, Python and RE2 all read alike.
TRUTHS = "true|True|TRUE|false|False|FALSE|1|0"
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = rf"{_DATE}T\d\d:\d\d:\d\d\.\d{{6}}Z"
_TIME_OF_DAY = rf"{_DATE}T.*[1-9].*"
_WRITTEN_AS = {"date": _DATE, "time": _TIME}
WHOLE = r"([+-]?[0-9]{1,38})(\.0+)?"
_IS_WHOLE = re.compile(WHOLE).fullmatch
_PADDED = ".* "
_ANY = ".+"

_WORDS = {"true": ("true", "True", "TRUE"), "false": ("false", "False", "FALSE")}
_DIGITS = {"true": "1", "false": "0"}
_ANSWERS = {"true": ("t", "T", "y", "Y", "yes", "Yes", "YES"), "false": ("f", "F", "n", "N", "no", "No", "NO")}
_MOST_LEVELS_OF_A_FLAG = 4  # true, false, null and a word such as `Unknown`
_DESCRIBED = {
    "text": "text",
    "whole": "whole numbers",
    "float": "whole numbers",
    "boolean": "booleans",
    "date": "dates",
    "time": "timestamps",
}

# Some of the texts that the fit stored for a column, among those that match a pattern. For TRUTHS, all of them.
Stored = Callable[[str, str], Sequence[str]]


class Rule(NamedTuple):
    """What happens to the text of a served value. The fields act in order, and the default changes nothing."""

    clock: str | None = None  # the text is read as an ISO time, and written as a `date` or a `time`
    normalize: bool = False
    width: int | None = None  # trailing spaces are dropped, and then the text is padded to this width
    renames: Mapping[str, str] = {}
    refusal: str | None = None  # why any value that is not renamed is refused
    number: bool = False  # a whole number written as `01`, `+1` or `1.0` becomes `1`

    @property
    def spellings(self) -> dict[str, list[str]]:
        """The renames the other way round: each stored text, with the texts that stand for it."""
        by_level: dict[str, list[str]] = {}
        for spelling, level in self.renames.items():
            by_level.setdefault(level, []).append(spelling)
        return by_level


UNCHANGED = Rule()
NOT_A_TIME = "which is not an ISO date or time, and the rates were fitted on those. Parse it first"
NOT_MIDNIGHT = "which is not midnight in UTC, and the rates were fitted on dates. Cast it to a date"


def _width(kind: str) -> int | None:
    """Of a `CHAR` column, whose stored levels are padded with spaces."""
    match = re.fullmatch(r"char\((\d+)\)", kind)
    return int(match[1]) if match else None


class Fit(NamedTuple):
    """What the fit saw in one level column."""

    column: str
    kind: str
    levels: int | None  # how many values it had, if it is a feature or a farthest parent on its own
    edges: tuple[float, ...] | None = None  # if it has bins, whose levels no rule rewrites
    normalize: bool = False

    @classmethod
    def of(cls, header: Header, column: str) -> "Fit":
        alone = [header.size(tier)[0] for tier in header.plan.tiers if tier.columns == (column,)]
        normalize = column in header.plan.normalized
        return cls(column, header.kinds[column], max(alone, default=None), header.edges.get(column), normalize)


def rule_for(fit: Fit, served: str, stored: Stored) -> Rule:
    """The rule for values of the kind `served`. It asks `stored` only where the two kinds do not settle it."""
    if fit.normalize:
        return _for_normalized(fit, served, stored)
    if fit.kind == served != "text" or fit.edges is not None:
        return UNCHANGED
    if width := _width(fit.kind):
        return Rule(width=width)
    if _width(served):
        # An older version calls a `CHAR` column text, and then only its levels show the padding.
        is_padded = fit.kind == "text" and stored(fit.column, _PADDED)
        return UNCHANGED if is_padded else rule_for(fit, "text", stored)._replace(width=0)
    if fit.kind == "text":
        return _to_text(fit, served, stored)
    if fit.kind == "boolean":
        return _to_boolean(fit, served)
    if fit.kind in ("whole", "float"):
        return _to_number(fit, served)
    if fit.kind in ("date", "time"):
        return _to_clock(fit, served, stored)
    raise OutfoldError(f"feature {fit.column!r} was fitted as {fit.kind!r}, unknown to this release. Upgrade outfold.")


def _for_normalized(fit: Fit, served: str, stored: Stored) -> Rule:
    """Normalized levels have no padding and no capitals, not even the `T` and the `Z` of a time."""

    def stored_in_lower_case(column: str, pattern: str) -> Sequence[str]:
        return stored(column, pattern if pattern == TRUTHS else pattern.lower())

    fitted, served = ("text" if _width(kind) else kind for kind in (fit.kind, served))
    rule = rule_for(fit._replace(kind=fitted, normalize=False), served, stored_in_lower_case)
    renames = {spelling: level for spelling, level in rule.renames.items() if spelling == normalized(spelling)}
    return rule._replace(renames=renames, normalize=True)


def _to_boolean(fit: Fit, served: str) -> Rule:
    renames: dict[str, str] = {}
    for truth, digit in _DIGITS.items():
        renames |= dict.fromkeys([*_WORDS[truth], *_ANSWERS[truth], digit, f"{digit}.0"], truth)
    # Other text, such as `Unknown`, is an unseen level. A 2 or a -1 is more likely another way to say true.
    return Rule(renames=renames, refusal=None if served == "text" else _mismatch(fit))


def _to_number(fit: Fit, served: str) -> Rule:
    if served in ("whole", "float"):
        return UNCHANGED
    if served in ("date", "time"):
        return Rule(refusal=_mismatch(fit))
    renames = dict.fromkeys(_WORDS["true"], "1") | dict.fromkeys(_WORDS["false"], "0")
    return Rule(renames=renames, number=served == "text")


def _to_clock(fit: Fit, served: str, stored: Stored) -> Rule:
    if served not in ("text", "date", "time"):
        return Rule(refusal=_mismatch(fit))
    if (fit.kind, served) == ("time", "date") and stored(fit.column, _TIME_OF_DAY):
        return Rule(refusal="and the rates were fitted on timestamps that are not all midnight in UTC. Pass timestamps")
    return Rule(clock=fit.kind)


def _to_text(fit: Fit, served: str, stored: Stored) -> Rule:
    """A fit on a CSV file sees only text, so here the stored levels must show what the values were."""
    if served in ("date", "time"):
        other = "time" if served == "date" else "date"
        for kind in (served, other):
            if stored(fit.column, _WRITTEN_AS[kind]):
                return rule_for(fit._replace(kind=kind), served, stored)
        return _refused_unless_empty(fit, stored)
    truths = stored(fit.column, TRUTHS)
    if served == "boolean" and not truths:
        return _refused_unless_empty(fit, stored)
    return Rule(renames=_to_stored_spellings(fit, served, truths))


def _to_stored_spellings(fit: Fit, served: str, truths: Sequence[str]) -> dict[str, str]:
    """Each way to write true or false that the fit did not see, with the way that it did."""
    is_flag = fit.levels is None or fit.levels <= _MOST_LEVELS_OF_A_FLAG
    renames: dict[str, str] = {}
    for truth, digit in _DIGITS.items():
        spellings = [*_WORDS[truth], digit] if is_flag or served == "boolean" else [*_WORDS[truth]]
        known = [spelling for spelling in spellings if spelling in truths]
        if known:
            renames |= {spelling: known[0] for spelling in spellings if spelling not in known}
    if served in ("whole", "float"):
        return {spelling: level for spelling, level in renames.items() if spelling.isdigit()}
    return renames


def _refused_unless_empty(fit: Fit, stored: Stored) -> Rule:
    examples = sorted(stored(fit.column, _ANY))[:2]
    if not examples:
        return UNCHANGED
    return Rule(refusal=f"and the rates were fitted on text such as {listed(examples)}. Pass text of that form")


def _mismatch(fit: Fit) -> str:
    return f"and the rates were fitted on {_DESCRIBED[fit.kind]}. Cast it to those"


def holds_dates(fit: Fit, stored: Stored) -> tuple[bool, bool]:
    """Whether some of the column's levels are dates, and whether none of those has a time of day."""
    if fit.kind != "text" or not stored(fit.column, f"{_DATE}.*"):
        return fit.kind == "date", fit.kind == "date"
    return True, bool(stored(fit.column, _DATE)) and not stored(fit.column, f"{_DATE}[ Tt].*")


@contextmanager
def naming(column: str) -> Iterator[None]:
    """A refusal of one of a feature's values says which feature that is."""
    try:
        yield
    except OutfoldError as error:
        raise OutfoldError(f"feature {column!r}: {error}") from None


class Matcher:
    """The rules of one column, carried out on Python values."""

    def __init__(self, fit: Fit, stored: Stored) -> None:
        self.column, self.edges, self.bin_labels = fit.column, fit.edges, bins.labels(fit.edges or ())
        self.rule = cache(partial(rule_for, fit, stored=stored))  # for a kind of served value
        self._unchanged_types: set[type] = set()  # the short way, which a model server takes for nearly every value

    def text(self, value: Any) -> str | None:
        """The text under which the fit stored, or would have stored, this value."""
        try:
            if self.edges is not None:
                index = bins.index(self.edges, value)
                return None if index is None else self.bin_labels[index]
            text = keys.text(value)
        except OutfoldError as error:
            raise self.refusal(error) from None
        if text is None or type(value) in self._unchanged_types:
            return text
        rule = self.rule(keys.kind(value))
        if rule == UNCHANGED and not isinstance(value, np.datetime64):  # which can be a date or a time
            self._unchanged_types.add(type(value))
        return self.rewritten(text, rule)

    def items(self, value: Any, split: str) -> list[str | None]:
        """The same for each item of a list, or of a text that is to be split."""
        pieces = value
        if not isinstance(value, LIST_TYPES):
            with naming(self.column):
                text = keys.text(value)
            if text is not None and split == lists.ARRAY:
                raise self.refusal(f"a value is {text!r}, {NOT_A_LIST}.")
            pieces = [] if text is None else lists.pieces(text, split)
        present = (piece for piece in pieces if not isinstance(piece, str) or piece)
        items = [*dict.fromkeys(filter(None, map(self.text, present)))]
        if len(items) > lists.MOST_ITEMS:
            raise self.refusal(f"a list begins with {items[0]!r}, {lists.TOO_MANY}.")
        return [*items] or [None]  # the null level

    def rewritten(self, text: str, rule: Rule) -> str:
        if rule.clock:
            text = self._on_clock(text, rule.clock)
        if rule.normalize:
            text = normalized(text)
        if rule.width is not None:
            text = text.rstrip(" ").ljust(rule.width)
        if text in rule.renames:
            return rule.renames[text]
        if rule.refusal:
            raise self.refusal(f"a level is {text!r}, {rule.refusal}.")
        if rule.number and (whole := _IS_WHOLE(text)):
            return str(int(whole[1]))
        return text

    def refusal(self, reason: object) -> OutfoldError:
        return OutfoldError(f"feature {self.column!r}: {reason}")

    def _on_clock(self, text: str, clock: str) -> str:
        """Text with no digit, such as `never`, is an unseen level."""
        if re.fullmatch(_WRITTEN_AS[clock], text) or not re.search("[0-9]", text):
            return text
        micros = instants.parse(text)
        if micros is None:
            raise self.refusal(f"a level is {text!r}, {NOT_A_TIME}.")
        time = str(keys.text(instants.utc(micros)))
        if clock == "time":
            return time
        if not time.endswith(MIDNIGHT):
            raise self.refusal(f"a level is {text!r}, {NOT_MIDNIGHT}.")
        return time.removesuffix(MIDNIGHT)
