"""The earlier home of `Roles`, from which programs still import it."""

from outfold.jobs.roles import Roles

__all__ = ["Roles"]
