"""Running sums in which an entity counts once in a level, with the mean of its visible labels there.

Each event of one of its rows gives the entity a new mean, which is a span of its own until the next such event.
"""

from collections.abc import Sequence

import numpy as np

from outfold.aggregates.sums import Sums
from outfold.core.sort_keys import high, low, sorted_with_index
from outfold.local import exact
from outfold.local.labels import Labels, Measures
from outfold.local.levels import Levels
from outfold.local.running import Events, Spans, of_items
from outfold.local.units import counted_once, read_by_means
from outfold.spec.plan import Tally


def of_entities(tally: Tally, labels: Labels, of_rows: Sequence[Spans], levels: Levels, entities: Levels) -> Spans:
    """`entities` has a code for each entity in each of the `levels`."""
    changes, amounts = all_changes(of_rows, levels, read_by_means(of_rows[0].measures))
    keys = sorted_with_index(entities.codes.take(changes.units))
    change, entity = low(keys), high(keys)
    first_of_entity = np.searchsorted(entity, np.arange(entities.count)).take(entity)

    def add_up(limbs: np.ndarray) -> np.ndarray:
        totals = exact.running_totals(limbs)
        return totals[1:] - totals.take(first_of_entity)

    sums = {name: exact.summed(values.take(change), add_up) for name, values in amounts.items()}
    begins = changes.seen_from.take(change)
    ends = np.full_like(begins, len(entities.codes))
    has_next = entity[1:] == entity[:-1]
    ends[:-1][has_next] = begins[1:][has_next]

    level_of_unit = levels.codes.take(changes.units.take(change))
    measures = counted_once(tally, labels, Sums(sums))
    return Spans(measures, Events.of_units(begins), Events.of_units(ends), level_of_unit)


def all_changes(of_rows: Sequence[Spans], levels: Levels, names: Sequence[str]) -> tuple[Events, Measures]:
    """The spans' beginnings and ends as one list of events, of rows or of items, and what each of those adds."""
    signed = []
    for row_spans in of_rows:
        spans = of_items(row_spans, levels)
        signed.append((spans.begins, spans.measures, 1))
        if spans.ends is not None:
            signed.append((spans.ends, spans.measures, -1))
    rows = np.concatenate([events.units for events, _, _ in signed])
    seen_from = np.concatenate([events.seen_from for events, _, _ in signed])
    merged = Events.of_units(seen_from)

    amounts = {}
    for name in names:
        pieces = [sign * measures[name].take(events.units) for events, measures, sign in signed]
        amounts[name] = np.concatenate(pieces).take(merged.units)
    return Events(rows.take(merged.units), merged.seen_by), amounts
