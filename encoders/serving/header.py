"""The header of a version of the rates. docs/rate-table.md describes it, and every later release must read it."""

from typing import Any

from pydantic import BaseModel, ConfigDict, field_serializer

from outfold.core.errors import OutfoldError
from outfold.spec import Added, Spec

FORMAT = 1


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
    sample: tuple[tuple[int, int], ...] = ()  # the id hash and the row hash of some of those rows
    sizes: tuple[tuple[int, int], ...]  # of each grouping: its levels, and the bytes of their text
    m: dict[str, float]
    priors: tuple[dict[str, float | None], ...]  # for each class: the sums and the outputs over all rows

    @field_serializer("spec")
    def _whole_spec(self, spec: Spec) -> dict[str, Any]:
        return spec.model_dump(mode="json")

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.labels if self.spec.task == "multiclass" else None

    @property
    def class_indices(self) -> range:
        return range(len(self.priors))

    @property
    def added(self) -> list[Added]:
        return self.spec.added(self.classes)

    def size(self, grouping: tuple[str, ...]) -> tuple[int, int]:
        return self.sizes[self.spec.groupings.index(grouping)]

    def unseen(self, added: Added) -> float | None:
        """The value for a level that is unknown, as are its parents."""
        return 0.0 if added.output in ZERO_IF_UNSEEN else self.priors[added.class_index][added.output]

    def outputs_at(self, depth: int) -> list[str]:
        """The outputs that a level at this depth can give to a row."""
        return [output for output in self.spec.outputs if depth == 0 or output in INHERITED]


def refuse_newer(found: int | None, source: object) -> None:
    if found is not None and found > FORMAT:
        raise OutfoldError(f"{source} is in format {found}, and this release reads up to {FORMAT}. Upgrade outfold.")
