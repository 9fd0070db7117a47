"""The rule for label times that give their labels away. Each engine sums the labels up, and the verdict is here.

If only chargebacks come after the `delay`, a row that is still hidden then is a chargeback, and every output that
misses it tells so. Serving cannot know which rows to hide: it counts them all as sound until their chargeback comes.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from outfold.core.errors import OutfoldError
from outfold.core.instants import LATEST, duration
from outfold.spec.sources import Source

PROMPT, LATE, NEVER = range(3)  # when a label is known

_FIXED_WAIT = 0.1  # a quarter of all waits lie within this share of the median
_FEWEST_LABELS = 10  # of each group
_CLEAR_GAP = 0.5  # between the groups' means, in standard deviations of the label
_BEYOND_CHANCE = 4  # standard errors
_ONE_CLASS = 0.01  # the variance of a class that all but one label in a hundred have, or lack


class Group(NamedTuple):
    """Some labelled rows. It has a mean and a population variance for each class, or for a lone number."""

    rows: int
    means: Sequence[float]
    variances: Sequence[float]


class AnyTimeline(Protocol):
    """How long one target's labels took, on either engine."""

    def measure_wait_quartiles(self) -> Sequence[int] | None:
        """Of the labels that have come, if any has."""

    def measure_groups(self, late_after: int) -> Mapping[int, Group]:
        """Of `PROMPT`, `LATE` and `NEVER`, those that have rows."""


def usual_wait(by_class: Iterable[Sequence[float]]) -> int:
    """How long `monitor` gives a label to come, from the mean and the standard deviation of each class's waits."""
    slowest = max((mean + 2 * deviation for mean, deviation in by_class), default=0)
    return int(round(slowest, -6))  # to the second, so that the engines agree


def refuse_telling(source: Source, timeline: AnyTimeline, is_batch: bool) -> None:
    """With no `delay` a batch is not judged: it may hold one class alone, since the others come in a later one."""
    is_explained = source.provisional is not None or source.absent_until_label_time
    if not source.label_time or (is_explained if source.delay else is_batch):
        return
    wait = duration(source.delay) if source.delay else _fixed_wait(timeline.measure_wait_quartiles())
    groups = timeline.measure_groups(wait)
    prompt, late = groups.get(PROMPT), groups.get(LATE)
    if prompt and late and not is_explained and _differ_clearly(prompt, late):
        _refuse_late(source, prompt, late)
    if NEVER in groups and source.task != "regression":
        known = timeline.measure_groups(LATEST)[PROMPT] if late else prompt
        _refuse_one_known_class(source, known, groups[NEVER])


def _fixed_wait(quartiles: Sequence[int] | None) -> int:
    """The `delay` that is hidden in a label time such as `coalesce(charged_back_at, time + 7d)`, or else all time.

    It need not be exact, since a nightly job may write those label times.
    """
    if quartiles is None:
        return LATEST
    lower, median, upper = quartiles
    spread = min(median - lower, upper - median)
    return median + 4 * spread if spread <= _FIXED_WAIT * median else LATEST


def _refuse_late(source: Source, prompt: Group, late: Group) -> None:
    when, cure = "its `delay`", "`provisional`"
    if not source.delay:
        if source.task == "binary" and late.means[0] < prompt.means[0]:
            return  # the positives are known sooner, and serving waits for the negatives too
        when, cure = "the wait that most have", "`delay` to that wait, and `provisional`"
    raise OutfoldError(
        f"the {late.rows:,} labels of {source.target!r} that come after {when} differ clearly from the others, so a "
        f"row that is missing until its {source.label_time!r} gives its label away. Set {cure} to the label that a "
        "row counts as until then, such as 0 before a chargeback. If such a row really has no label in serving until "
        "then, set `absent_until_label_time: true`."
    )


def _refuse_one_known_class(source: Source, known: Group | None, never: Group) -> None:
    """If only chargebacks get a label time, the known labels are all 1 and every rate would be too."""
    if known is None:
        is_one_class = max(never.variances) > 0
    elif max(known.variances) == 0:
        is_one_class = [*known.means] != [*never.means]
    else:
        is_one_class = max(known.variances) < _ONE_CLASS and _differ_clearly(known, never)
    if is_one_class:
        raise OutfoldError(
            f"`label_time` {source.label_time!r} is set for hardly more than one class, so the other would never be "
            "known. Set `delay` to the wait after which a row with no label time counts, and `provisional` to the "
            "label that a row has until its label time."
        )


def _differ_clearly(prompt: Group, late: Group) -> bool:
    if min(prompt.rows, late.rows) < _FEWEST_LABELS:
        return False
    late_share = late.rows / (prompt.rows + late.rows)
    for index, prompt_mean in enumerate(prompt.means):
        gap = abs(late.means[index] - prompt_mean)
        within = (1 - late_share) * prompt.variances[index] + late_share * late.variances[index]
        variance = within + late_share * (1 - late_share) * gap**2
        # A small group's own variance may be 0 by chance, and the overall one understates that of a rare class.
        error = math.sqrt(sum(max(group.variances[index], variance) / group.rows for group in (prompt, late)))
        is_rounding = math.isclose(late.means[index], prompt_mean, rel_tol=1e-12)
        if not is_rounding and gap > max(_CLEAR_GAP * math.sqrt(variance), _BEYOND_CHANCE * error):
            return True
    return False
