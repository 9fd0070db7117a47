"""`update`. What a batch means is decided here, once. Each engine's `Batch` does the work on its rows."""

from outfold.updating.verb import update

__all__ = ["update"]
