"""A version that was loaded, which must stay readable for longer than Delta's time travel lasts."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Union

from outfold.local import state as local_state
from outfold.local.rates import LocalRates
from outfold.serving.header import Header
from outfold.serving.levels import LEVELS
from outfold.storage.tables import Table
from outfold.store import slips
from outfold.store.snapshot import STATE, Snapshot

if TYPE_CHECKING:
    from outfold.spark.rates.rates import Rates

AnyRates = Union[LocalRates, "Rates"]

_TIME_TRAVEL_SECONDS = 6 * 86_400  # a day less than Delta allows by default


@dataclass
class StoredVersion:
    name: str
    header: Header
    ancestors: tuple[Header, ...]
    _snapshot: Snapshot  # the latest that is known to hold it, unless `_rates` were given
    _rates: AnyRates | None = None  # as that snapshot has them

    @classmethod
    def load(cls, table: Table, version: str | None) -> "StoredVersion":
        snapshot = Snapshot.read(table)
        name = snapshot.resolve(version)
        header, current = snapshot.header(name), snapshot.header(snapshot.resolve(None))
        if header.spec.id:
            header = header.with_samples(snapshot.read_samples(name))
        return cls(name, header, (current,) if slips.descends_from(header, current) else (), snapshot)

    @property
    def table(self) -> Table:
        return self._snapshot.table

    def read_snapshot(self) -> Snapshot:
        """The table's latest commit that holds the version, so that later commits do not move its frames."""
        latest = Snapshot.read(self.table, known=self._snapshot)
        has_moved = latest is not self._snapshot
        if has_moved and self.name in latest.versions and latest.header(self.name).fitted_at == self.header.fitted_at:
            self._snapshot, self._rates = latest, None
        return self._snapshot

    def read(self) -> AnyRates:
        snapshot = self.read_snapshot()
        if self._rates is None:
            self._rates = self._read_from(snapshot)
        return self._rates

    def _read_from(self, snapshot: Snapshot) -> AnyRates:
        name, levels = self.name, snapshot.levels(self.name)
        header, segments = replace(self.header, masked=snapshot.header(name).masked), snapshot.segments(name)
        read_entries: Any = partial(snapshot.entries, name)
        rates_class: Any = LocalRates
        state_class: Any = local_state.State
        if self.table.is_in_process:
            levels = levels.select(LEVELS.names)
        else:
            from outfold.spark.engine.differences import is_connect
            from outfold.spark.rates.rates import Rates as rates_class
            from outfold.spark.state.state import State as state_class

            # Connect resolves a frame anew for each action, and Delta refuses to travel to an old commit as soon as
            # there is a later one. No commit is older than the newest version in it.
            age = time.time() - snapshot.header([*snapshot.versions][-1]).fitted_at / 1e6
            if is_connect(self.table.session) and age > _TIME_TRAVEL_SECONDS and not snapshot.is_earlier_format:
                levels = snapshot.engine.unpinned(self, [name], "level").select(*levels.columns)
                read_entries = partial(snapshot.engine.unpinned, self, segments, STATE)

        def read_state() -> Any:
            return state_class.restored(header, levels, read_entries(), segments)

        base = snapshot.as_base(name)._replace(header=header)
        return rates_class(header, levels, read_state, name, base, ancestors=self.ancestors)
