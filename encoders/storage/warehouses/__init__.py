"""Connections to the warehouses that `publish` loads. What differs between them lives here, in a module for each."""

from outfold.storage.warehouses.connecting import check_url, connected

__all__ = ["check_url", "connected"]
