"""Each scheme's settings, and what the rest of outfold may ask of them without knowing which scheme it is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from outfold.core import instants, limits
from outfold.core.errors import OutfoldError
from outfold.spec import horizons
from outfold.spec.copies import CheckedCopies
from outfold.spec.horizons import ALL_TIME, HalfLives, Horizon, Windows
from outfold.spec.values import Duration, Name, Provisional

PER_EVENT = "0s"  # the `refresh` of whatever was stored without one
NO_REFRESH = (
    "`as_of` must know how often the served rates are rebuilt, or the model trains on fresher rates than "
    "it will get. Set `refresh`: `1d` for a daily job, or `0s` if every event updates them."
)


class FoldRule(NamedTuple):
    """How rows are put in folds: by the `column` that names them, or else by a seeded hash of `group` or the id."""

    folds: int = 5
    seed: int = 0
    group: str | None = None
    column: str | None = None
    stratify: bool = False


class SchemeSettings(CheckedCopies):
    """The answers of a scheme that reads no column of its own. Each scheme overrides those that differ."""

    kind: str

    column_keys: ClassVar[tuple[str, ...]] = ()
    """The keys whose values name columns of the input."""
    has_cut: ClassVar[bool] = False
    """Whether the rates stand at a moment in time."""
    hides_own_fold: ClassVar[bool] = False
    """Whether a row sees nothing of its own fold, so that an entity can be kept from seeing itself."""
    known_leak: ClassVar[str | None] = None
    """How a model could read a label back, if it can."""

    @property
    def columns(self) -> dict[str, str]:
        """The input's columns that the scheme reads, by the key that names each."""
        return {key: getattr(self, key) for key in self.column_keys if getattr(self, key)}

    @property
    def sequence(self) -> str | None:
        """The column that says which rows came earlier, if the scheme follows one."""
        return None

    @property
    def fold_rule(self) -> FoldRule:
        """Every scheme has one, because the prior, `auto` smoothing and `nested` can all need folds."""
        return FoldRule(**{key: value for key, value in self if key in FoldRule._fields})

    @property
    def markers(self) -> list[str]:
        """The columns that only the training table gains."""
        return []

    @property
    def horizons(self) -> list[Horizon]:
        """How far back a row sees."""
        return [Horizon()]

    @property
    def micros_per_unit(self) -> int | None:
        """Of a time that is a number. With None, a number is no time."""
        return {"seconds": 1_000_000, "milliseconds": 1_000}.get(getattr(self, "time_unit", None) or "")

    def parse_cut(self, as_of: instants.Instant | None) -> int | None:
        """The cut that a caller asked for, in microseconds since 1970."""
        if as_of is None:
            return None
        if not self.has_cut:
            raise OutfoldError(
                f"a cut (`as_of`) has no meaning under `{self.kind}`, which knows no time. "
                "Filter the input, or use `scheme: {kind: as_of}`."
            )
        return instants.micros(as_of)


class KFold(SchemeSettings):
    kind: Literal["kfold"] = "kfold"
    folds: int = Field(5, ge=2, le=limits.FOLDS)
    seed: int = 0
    group: Name | None = None
    column: Name | None = None
    stratify: bool = False

    column_keys = ("group", "column")
    hides_own_fold = True

    @property
    def markers(self) -> list[str]:
        return [] if self.column else ["fold"]

    @model_validator(mode="after")
    def _one_source_of_folds(self) -> KFold:
        if self.column and self.group:
            raise OutfoldError("`column` gives the folds and `group` hashes them. Keep one.")
        if self.column and self.stratify:
            raise OutfoldError("`stratify` cannot move the folds in `column`. Keep one.")
        if self.group and self.stratify:
            raise OutfoldError("`stratify` needs one label for each `group`. Keep one.")
        return self


class AsOf(SchemeSettings):
    kind: Literal["as_of"] = "as_of"
    time: Name
    delay: Duration | None = None
    label_time: Name | None = None
    provisional: Provisional | None = None
    absent_until_label_time: bool | None = None
    window: Windows = None
    half_life: HalfLives = None
    shrink_to_longer: bool = False
    refresh: Duration | None = None
    lag: Duration | None = None
    time_unit: Literal["seconds", "milliseconds"] | None = None  # since 1970, of the times that are numbers

    column_keys = ("time", "label_time")
    has_cut = True

    @property
    def sequence(self) -> str:
        return self.time

    @property
    def markers(self) -> list[str]:
        return ["label_known"]

    @property
    def horizons(self) -> list[Horizon]:
        return horizons.horizons_of(self.window, self.half_life)

    def last_refresh(self, micros: int) -> int:
        """At or before this time."""
        return micros - micros % (instants.duration(self.refresh) or 1)

    @model_validator(mode="before")
    @classmethod
    def _one_window_plainly(cls, settings: Any) -> Any:
        """`[90d]` is `90d` and `all` is no window, so that equal specs are stored alike."""
        window = settings.get("window")
        if isinstance(window, list | tuple) and len(window) == 1 and not settings.get("half_life"):
            (window,) = window
        return {**settings, "window": None if window == ALL_TIME else window}

    @model_validator(mode="after")
    def _sound_lengths(self) -> AsOf:
        horizons.refuse_unsound(self.window, self.half_life)
        if self.refresh is None:
            raise OutfoldError(NO_REFRESH)
        return self

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state)
        vars(self)["refresh"] = self.refresh or PER_EVENT
        for key in ("time_unit", "absent_until_label_time"):
            vars(self).setdefault(key, None)


class Ordered(SchemeSettings):
    kind: Literal["ordered"] = "ordered"
    order: Name | None = None
    permutations: int = Field(1, ge=1, le=limits.PERMUTATIONS)
    seed: int = 0

    column_keys = ("order",)

    @property
    def sequence(self) -> str | None:
        return self.order

    @model_validator(mode="after")
    def _one_order(self) -> Ordered:
        if self.order and self.permutations > 1:
            raise OutfoldError("`order` leaves nothing to permute. Drop `permutations`.")
        return self


class LeaveOneOut(SchemeSettings):
    kind: Literal["leave_one_out"] = "leave_one_out"
    allow_leakage: bool = False
    seed: int = 0

    known_leak = "a tree can read a row's label back from `leave_one_out`"

    @model_validator(mode="after")
    def _opted_in(self) -> LeaveOneOut:
        if not self.allow_leakage:
            raise OutfoldError(
                "a tree can read a row's label back from `leave_one_out`. "
                "Use `kfold`, or accept that with `allow_leakage: true`."
            )
        return self


def _kfold_unless_said(scheme: Any) -> Any:
    scheme = {"kind": scheme} if isinstance(scheme, str) else scheme
    return {"kind": "kfold", **scheme} if isinstance(scheme, Mapping) else scheme


AnyScheme = Annotated[
    KFold | AsOf | Ordered | LeaveOneOut, Field(discriminator="kind"), BeforeValidator(_kfold_unless_said)
]
