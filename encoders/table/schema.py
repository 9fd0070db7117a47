"""The rate table's format. docs/rate-table.md describes it, and every later release must read it."""

from typing import Any

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, field_serializer

from ..errors import OutfoldError
from ..spec import Added, Spec

FORMAT = 1

_TIME = pa.timestamp("us", "UTC")
SUMS = ("rows", "n", "sum", "squares")
ENCODINGS = ("te", "freq", "std", "centred", "logit", "woe")
SCHEMA = pa.schema(
    {
        "format": pa.int32(),
        "version": pa.string(),
        "kind": pa.string(),
        "feature": pa.string(),
        "depth": pa.int32(),
        "level": pa.string(),
        "class": pa.string(),
        **dict.fromkeys([*SUMS, *ENCODINGS, "prior", "m"], pa.float64()),
        "cut": _TIME,
        "fitted_at": _TIME,
        "spec": pa.string(),
        "details": pa.string(),
        "row_id": pa.string(),
        "visible_after": _TIME,
        "visible_until": _TIME,
    }
)

# What an unseen level gets: these from its nearest known parent or else the prior, these as 0, `std` from the prior.
INHERITED = ("te", "centred", "logit", "woe")
ZERO_IF_UNSEEN = ("n", "sum", "freq")


class Header(BaseModel):
    """All that a version holds apart from its levels. Times are microseconds since 1970."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    spec: Spec
    cut: int | None
    fitted_at: int
    backfill: bool  # the caller chose the cut
    updated: bool = False  # made by `update`
    labels: tuple[str, ...]
    origin: float
    kinds: dict[str, str]  # of each level column, as it was at the fit
    batches: tuple[str, ...]  # the fingerprints of the rows that went in
    sizes: tuple[tuple[int, int], ...]  # of each grain: its levels, and the bytes of their text
    m: dict[str, float]
    priors: tuple[dict[str, float | None], ...]  # for each class: the sums and the outputs over all rows

    @field_serializer("spec")
    def _whole_spec(self, spec: Spec) -> dict[str, Any]:
        return spec.model_dump(mode="json")

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.labels if self.spec.task == "multiclass" else None

    @property
    def parts(self) -> range:
        return range(len(self.priors))

    @property
    def added(self) -> list[Added]:
        return self.spec.added(self.classes)

    def size(self, grain: tuple[str, ...]) -> tuple[int, int]:
        return self.sizes[self.spec.grains.index(grain)]

    def unseen(self, added: Added) -> float | None:
        """The value for a level that is unknown, as are its parents."""
        return 0.0 if added.output in ZERO_IF_UNSEEN else self.priors[added.part][added.output]

    def outputs_at(self, depth: int) -> list[str]:
        """The outputs that a level at this depth can give to a row."""
        return [output for output in self.spec.outputs if depth == 0 or output in INHERITED]


def refuse_newer(found: int | None, source: object) -> None:
    if found is not None and found > FORMAT:
        raise OutfoldError(f"{source} is in format {found}, and this release reads up to {FORMAT}. Upgrade outfold.")
