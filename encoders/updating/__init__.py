"""`update`: a new version from an earlier one and a batch, equal to a fit of all their rows."""

from outfold.updating.verb import update

__all__ = ["update"]
