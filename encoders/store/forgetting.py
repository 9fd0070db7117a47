"""Removing values from every version of a stored rate table."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from outfold.core import keys, masking
from outfold.core.errors import OutfoldError, suggestion
from outfold.serving.columns import Part, as_table
from outfold.serving.header import Header
from outfold.storage.tables import Table, any_of
from outfold.store import commits, evidence
from outfold.store.commits import Rewrite
from outfold.store.snapshot import STATE, Snapshot

Texts = Mapping[str, Sequence[str | None]]  # by column
# The kinds of row that can hold a value, in any format.
_HOLDING = "kind IN ('level', 'state', 'span', 'row', 'segment')"


def forget(table: Table, levels: Mapping[str, Any]) -> int:
    """Returns the number of rows that held a value."""
    if not isinstance(levels, Mapping):
        raise OutfoldError(f"`levels` is a {type(levels).__name__}. Map each column to its values: {{'shop': ['a']}}.")
    values = {column: _as_list(given) for column, given in levels.items()}
    held: dict[str, int] = {}  # by version or segment

    def draw_up(snapshot: Snapshot) -> list[Rewrite]:
        nonlocal held
        in_levels, in_ids = [], []
        forgotten = {*snapshot.forgetting.get("values", ())}  # which `sync` keeps out of its versions
        masked: dict[str, set[str]] = {}  # by version
        for versions in _group_alike(snapshot, values):
            header = snapshot.header(versions[-1])
            texts = _find_spellings(snapshot, versions, values)
            is_theirs = table.among("version", [*versions, *snapshot.segments_of(versions)])
            in_levels.append(f"({is_theirs} AND {_level_holds(table, header, texts)})")
            in_ids.append(
                f"({is_theirs} AND row_id IS NOT NULL AND {_key_holds(table, 'row_id', header.spec.id, texts)})"
            )
            masked |= dict.fromkeys(versions, _digests(texts, header.spec.id))
            forgotten |= _digests(texts, texts)
        in_level, in_id = (f"({any_of(tests)} IS TRUE)" for tests in (in_levels, in_ids))
        held = table.count_by(snapshot.commit, "version", f"{_HOLDING} AND ({in_level} OR {in_id})")
        # Counting it tells every other writer, and any update that was read before it, that the levels have changed.
        noted = {"forgets": snapshot.forgets + bool(held), "values": sorted(forgotten)}
        counting = commits.pointing_at(snapshot.resolve(None), noted)
        if not held:  # the input of the next sync may hold it all the same
            is_synced = any(snapshot.header(version).followed for version in snapshot.versions)
            return [counting] if is_synced and noted != snapshot.forgetting else []

        where = snapshot.rows_of(held, "level", STATE)
        kept = f"SELECT *, {in_id} AS is_masked FROM delta WHERE {where} AND NOT {in_level}"
        removal = Rewrite(where, [Part(snapshot.engine.with_masked_ids(table.query(snapshot.commit, kept)))])
        return [removal, counting, _noting_masks(snapshot, masked)]

    commits.commit(table, draw_up)
    return sum(held.values())


def _digests(texts: Texts, columns: Iterable[str]) -> set[str]:
    return {masking.of_value(column, text) for column in columns for text in texts.get(column, ())}


def _noting_masks(snapshot: Snapshot, masked: Mapping[str, set[str]]) -> Rewrite:
    """A version's header tells an update which of a batch's ids to look up by their digests."""
    rows = {}
    for version, digests in masked.items():
        if digests:
            header = snapshot.header(version)
            noted = replace(header, masked=tuple(sorted({*header.masked, *digests})))
            rows[version] = commits.stored_row(snapshot, version, noted)
    return Rewrite(snapshot.rows_of(rows, "version"), [Part(as_table([*rows.values()]))])


def _as_list(values: Any) -> list[Any]:
    return [*values] if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def _group_alike(snapshot: Snapshot, columns: Iterable[str]) -> list[list[str]]:
    """A year of daily versions mostly has one set of features, and so needs one condition."""
    snapshot.resolve(None)
    alike: dict[object, list[str]] = {}
    known: set[str] = set()
    for version in snapshot.versions:
        header = snapshot.header(version)
        layout = (
            *header.plan.tiers,
            header.spec.features,
            header.spec.id,
            *header.kinds.items(),
            *header.edges.items(),
        )
        alike.setdefault(layout, []).append(version)
        known.update(header.plan.level_columns, header.spec.id)
    for column in columns:
        if column not in known:
            choices = suggestion(str(column), sorted(known))
            raise OutfoldError(f"no feature in {snapshot.location} holds {column!r}, nor does an id. {choices}")
    return [*alike.values()]


def _find_spellings(snapshot: Snapshot, versions: Sequence[str], values: Mapping[str, list[Any]]) -> Texts:
    """Each value's own text, and the one that serving would look up: `True` for a column of 0 and 1, say."""
    header = snapshot.header(versions[-1])
    levels = snapshot.table.select(snapshot.commit, ["feature", "depth", "level"], snapshot.rows_of(versions, "level"))
    spellings = {}
    for column in values.keys() & {*header.plan.level_columns, *header.spec.id}:
        texts = [] if column in header.edges else [*map(keys.text, values[column])]
        if column in header.plan.level_columns:
            with suppress(OutfoldError):  # values that fit no level of these versions may fit those of others
                texts += evidence.stored_texts(values[column], column, header, levels)
        spellings[column] = texts
    return spellings


def _level_holds(table: Table, header: Header, texts: Texts) -> str:
    """SQL for the rows, of any feature, cross or child, whose level holds one of the texts in its column."""
    tests = []
    for tier in header.plan.tiers:
        if texts.keys() & {*tier.columns}:
            of_tier = f"feature = {table.text(tier.feature)} AND depth = {tier.depth}"
            tests.append(f"({of_tier} AND {_key_holds(table, 'level', tier.columns, texts)})")
    return any_of(tests)


def _key_holds(table: Table, key: str, columns: Sequence[str], texts: Texts) -> str:
    """SQL for whether the `key` that is made of these columns holds one of the texts in its column."""
    if len(columns) == 1:
        return table.among(key, texts.get(columns[0], ()))
    tests = []
    for place, column in enumerate(columns, start=1):
        part = f"split_part({key}, '{keys.SEPARATOR}', {place})"
        tests.append(table.among(part, map(keys.escaped, texts.get(column, ()))))
    return any_of(tests)
