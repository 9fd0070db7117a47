"""What the header of a version says about rows that were fitted in process."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

import numpy as np
import pyarrow as pa

from outfold.core.local_frames import LocalFrame
from outfold.guards import hashing, local_fingerprint
from outfold.guards.local_fingerprint import SAMPLED, Sample
from outfold.local import header_facts
from outfold.local.calendar import Calendar
from outfold.local.labels import Labels
from outfold.local.rows import Rows
from outfold.local.served import Serving
from outfold.local.timeline import Timeline
from outfold.local.work import each_block
from outfold.serving import arrow_keys
from outfold.serving.header import Header, SourceFacts
from outfold.spec.plan import Tally
from outfold.spec.sources import Source


def of_fit(frame: LocalFrame, serving: Serving, asked_cut: int | None) -> Header:
    rows = serving.rows
    kinds = {name: rows.columns[name].kind for name in rows.plan.level_columns}
    null_shares = partial(_measure_null_shares, rows)
    facts = remember(frame, rows)
    for source in rows.plan.targets:
        if source.label_time:
            facts[source] = replace(facts[source], wait=Timeline.of(rows, source).usual_wait())
    calendar = Calendar(rows) if rows.plan.spec.scheme.has_cut else None
    origins = {source.name: labels.origin for source, labels in rows.labels.items()}
    return header_facts.of_fit(rows, calendar, asked_cut, kinds, facts, origins, serving.totals, null_shares)


def remember(frame: LocalFrame, rows: Rows) -> dict[Source, SourceFacts]:
    plan = rows.plan
    remembered = [*plan.spec.id, *plan.label_columns] if plan.spec.id else frame.names
    plain = local_fingerprint.plain_columns(frame, remembered, plan.level_columns)
    return {source: _remember(rows, rows.labels[source], plain) for source in plan.witnesses}


def _remember(rows: Rows, labels: Labels, plain: Mapping[str, pa.Array]) -> SourceFacts:
    """The hashes by which `apply` and `update` know these rows again."""
    spec, source = rows.plan.spec, labels.source
    if not spec.id:
        outline = local_fingerprint.outline(plain, rows.plan.level_columns, source.target)
        return SourceFacts(labels.texts, labels.origin, (outline.fingerprint,), {outline.fingerprint: outline})

    id_hashes, row_hashes = np.empty(rows.count, np.uint64), np.empty(rows.count, np.uint64)

    def fill(block: slice) -> None:
        ids = [rows.columns[name][block].text() for name in spec.id]
        id_hashes[block] = hashing.of_texts(arrow_keys.key(ids), hashing.first_seeds(len(ids[0])))
        row_hashes[block] = local_fingerprint.row_hashes([*ids, *(plain[name][block] for name in source.label_columns)])

    each_block(fill, rows.count)
    fingerprint, outlines = local_fingerprint.written(row_hashes), {}
    if source.label_time:
        outlined = {name: plain[name] for name in (*spec.id, str(source.target))}
        outlines[fingerprint] = local_fingerprint.outline(outlined, spec.id, source.target)
    sample = _sample(labels, id_hashes.view(np.int64), row_hashes.view(np.int64))
    return SourceFacts(labels.texts, labels.origin, (fingerprint,), outlines, sample)


def _sample(labels: Labels, id_hashes: np.ndarray, row_hashes: np.ndarray) -> Sample:
    """The lowest id hashes of the positive rows and of the others in turn, so that any first part is a sample too."""
    is_labelled, is_positive = labels.weight > 0, labels.y[0] > 0
    strata = []
    for is_in_it in (is_labelled & ~is_positive, is_labelled & is_positive):
        its_rows = np.flatnonzero(is_in_it)
        if len(its_rows) > SAMPLED:
            its_rows = its_rows[np.argpartition(id_hashes[its_rows], SAMPLED)[:SAMPLED]]
        by_id = dict(zip(id_hashes[its_rows].tolist(), row_hashes[its_rows].tolist(), strict=True))
        strata.append(sorted(by_id.items()))
    in_turn = chain.from_iterable(zip_longest(*strata))
    return tuple(filter(None, in_turn))[:SAMPLED]


def _measure_null_shares(rows: Rows, tally: Tally) -> dict[str, float]:
    """Each feature's share of rows with a null."""
    shares = {}
    for aggregate in tally.aggregates:
        levels = rows.levels[aggregate.feature.path]
        own_parts = levels.parts[len(aggregate.feature.parent) :]
        has_null = np.logical_or.reduce([np.asarray(part.distinct.is_null()).take(part.codes) for part in own_parts])
        if levels.items is not None:  # the items of a row agree in this
            has_null = has_null.take(levels.items.starts[:-1])
        shares[aggregate.name] = float(np.average(has_null, weights=rows.labels[tally.source].trials))
    return shares
