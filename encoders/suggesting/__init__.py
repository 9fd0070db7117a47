"""A first spec for a raw table, from a bounded sample of it. It needs no engine."""

from outfold.suggesting.verb import suggest

__all__ = ["suggest"]
