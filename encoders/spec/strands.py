"""A name that the pickle of a `Spec` from release 0.1 holds. Its value is not read."""

from typing import Any


class Place(tuple[Any, ...]):
    def __new__(cls, *fields: Any) -> "Place":
        return super().__new__(cls, fields)
