"""The connectors that a local Spark gets for object stores. Each has a module with what is its own."""

from collections.abc import Mapping
from typing import Protocol

from outfold.spark.sessions import abfs, delta_jars, gcs, hadoop, s3


class Connector(Protocol):
    JAR: str
    """The start of its jar's name."""

    def is_configured(self) -> bool:
        """Whether the user's variables show that the store is in use."""

    def fetch(self, repository: str | None) -> dict[str, str]:
        """The setting that adds the connector to Spark."""

    def settings(self, given: Mapping[str, str]) -> dict[str, str]:
        """What it needs beside the user's settings. No secret is among these, because they show in logs and in `ps`."""


_BY_STORE: dict[str, Connector] = {"s3": s3, "abfss": abfs, "gs": gcs}


def settings_for(
    stores: Mapping[str, bool | None], given: Mapping[str, str], may_fetch: bool, repository: str | None
) -> dict[str, str]:
    """The settings of each store that is wanted.

    For a store with None its variables decide, as long as its jar is at hand or we `may_fetch` it.
    """
    at_hand = [given.get(delta_jars.PACKAGES, ""), given.get("spark.jars", "")]
    at_hand += [jar.name for jar in hadoop.own_jars()]
    chosen: dict[str, str] = {}
    for store, is_wanted in stores.items():
        connector = _BY_STORE[store]
        is_at_hand = any(connector.JAR in names for names in at_hand)
        if is_wanted is None:
            is_wanted = connector.is_configured() and (is_at_hand or may_fetch)
        if is_wanted:
            chosen |= connector.settings(given)
        if is_wanted and not is_at_hand:
            chosen = delta_jars.combined(chosen, connector.fetch(repository))
    return chosen
