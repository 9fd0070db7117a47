"""`session.get()`: the session that is running, or else a new one that suits this machine."""

from outfold.sessions import get

__all__ = ["get"]
