"""The input, checked in one pass, with its keys and measures as expressions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core.errors import OutfoldError
from outfold.core.names import refuse_collisions
from outfold.engine import plans
from outfold.engine.columns import ROW_POSITION, col, require
from outfold.inputs import fingerprint, first_pass, key_columns
from outfold.inputs.first_pass import Measure
from outfold.inputs.measures import measures_of
from outfold.inputs.stability import CHANGED, Tripwire
from outfold.inputs.target import Target, not_finite, number
from outfold.inputs.validation import Fault
from outfold.spec import Spec


@dataclass(frozen=True)
class Rows:
    df: DataFrame  # fails a query that finds other rows than the first pass did
    spec: Spec
    target: Target
    count: int
    fingerprint: str
    origin: float  # squares are taken about it, so that targets such as 1e9 ± 1 keep their variance
    source: DataFrame  # the frame without that check
    files: str | None  # a digest of its files' names, as they were at the first pass
    sample: tuple[tuple[int, int], ...] = ()  # `fingerprint.id_hash` and `row_hash` of some rows, if there is an id
    found: Mapping[str, Any] = field(default_factory=dict)  # whatever else the pass was asked to measure
    given: DataFrame | None = None  # the caller's own frame, of which `source` may be a kept copy

    def key(self, columns: Sequence[str]) -> Column:
        return key_columns.key(self.df.schema, columns)

    @property
    def id(self) -> tuple[str, ...]:
        """The columns that a row's own hashes come from."""
        return id_of(self.df, self.spec)

    @property
    def unit(self) -> tuple[str, ...]:
        """The columns whose text is hashed into folds."""
        return self.spec.unit or self.id

    @property
    def y(self) -> list[Column]:
        return self.target.values(self.df.schema[self.spec.target])

    @property
    def weight(self) -> Column:
        """0 for a row with no label, which so counts for nobody."""
        return F.when(self.y[0].isNotNull(), _weight(self.df.schema, self.spec)).otherwise(0.0)

    def measures(self, y: Sequence[Column] | None = None) -> dict[str, Column]:
        """What each row adds to its level, with its own label or with `y` in its place."""
        return measures_of(self.spec, y or self.y, self.weight, self.origin)

    def refuse_changed(self) -> None:
        """If the source has other files by now, read it again, and refuse it unless the rows are the same."""
        if plans.list_files(self.source) == self.files:
            return
        if self.source.agg(fingerprint.of_rows(self.source.schema, self.spec)).collect()[0][0] != self.fingerprint:
            raise OutfoldError(CHANGED)


def id_of(df: DataFrame, spec: Spec) -> tuple[str, ...]:
    """A row's position says nothing of which row it is in another batch, so it serves for hashing alone."""
    return spec.id or ((ROW_POSITION,) if ROW_POSITION in df.columns else ())


def scan_and_check(
    df: DataFrame,
    spec: Spec,
    *,
    faults: Sequence[Fault] = (),
    measures: Mapping[str, Measure] | None = None,
    known: tuple[str, ...] | None = None,
) -> Rows:
    """`known` marks a batch that adds to an earlier fit, and holds that fit's labels."""
    files = plans.list_files(df)
    target = Target.find(df, spec, known or ())
    y = target.values(df.schema[spec.target])[0]
    labelled = y.isNotNull() & (_weight(df.schema, spec) > 0)
    all_faults = [*_faults(df.schema, target), *faults]
    asked = {
        "labelled": Measure(F.sum, labelled.cast("int")),
        "least": Measure(F.min, y),
        "most": Measure(F.max, y),
    }
    tripwire = Tripwire.over(df.schema, _watched_columns(spec, faults), positive=y > 0)
    scan = first_pass.run(df, spec, tripwire, labelled, all_faults, {**asked, **(measures or {})})
    if known is None:
        _refuse_nothing_to_learn(scan, spec)
        refuse_collisions([added.name for added in spec.added(target.classes)])
    origin = _origin(scan.measured["least"], scan.measured["most"]) if spec.task == "regression" else 0.0
    return Rows(scan.guarded, spec, target, scan.rows, scan.fingerprint, origin, df, files, scan.sample, scan.measured)


def _watched_columns(spec: Spec, faults: Sequence[Fault]) -> list[str]:
    """Those that say who a row is, what its label is, and who sees it. Without an id, only its levels say who."""
    roles = [spec.target, spec.weight, spec.entity, *spec.scheme.columns.values()]
    names = [*(spec.id or spec.level_columns), *filter(None, roles), *(fault.column for fault in faults)]
    return list(dict.fromkeys(names))


def _refuse_nothing_to_learn(scan: first_pass.FirstPass, spec: Spec) -> None:
    if not scan.rows:
        raise OutfoldError("the input has no rows. Check its location and any filter.")
    if not scan.measured["labelled"]:
        label = "label with a weight above 0" if spec.weight else "label"
        raise OutfoldError(f"target {spec.target!r} has no {label} in any row. Fit on rows whose outcome is known.")


def check_columns(df: DataFrame, spec: Spec, added: Sequence[str] | None = None, is_batch: bool = False) -> None:
    """What can be refused from the schema alone. `added` names the markers that the frame is to gain.

    A batch for `update` is not hashed into folds.
    """
    if not isinstance(spec, Spec):
        raise OutfoldError(f"the spec is a {type(spec).__name__}. Build one with outfold.Spec(...).")
    require(df, spec.input_columns)
    if not (is_batch or id_of(df, spec)):
        spec._refuse_lack_of_id()
    if df.isStreaming:
        raise OutfoldError("a stream has no end to fit on. Fit on a batch, and `apply` to the stream.")
    if added is not None:
        refuse_collisions([column.name for column in spec.added(spec.classes)] + list(added), df.columns)


def _weight(schema: T.StructType, spec: Spec) -> Column:
    return number(schema[spec.weight]) if spec.weight else F.lit(1.0)


def _faults(schema: T.StructType, target: Target) -> list[Fault]:
    spec = target.spec
    faults = [*target.faults(schema), *key_columns.inexact("feature", schema, spec.level_columns)]
    roles = {"entity": spec.entity, "group": spec.scheme.fold_rule.group}
    roles["fold column"] = spec.scheme.fold_rule.column
    for role, name in [*(("id", name) for name in spec.id), *roles.items()]:
        if name:
            faults += key_columns.unusable(role, schema, name)
    if spec.weight:
        weight = _weight(schema, spec)
        wrong = col(spec.weight).isNull() | weight.isNull() | (weight < 0) | not_finite(schema[spec.weight])
        faults.append(Fault("weight", spec.weight, wrong, "not a finite number of 0 or more. Correct it"))
    return faults


def _origin(least: float | None, most: float | None) -> float:
    """0, unless all targets lie far from it: then a round number near them."""
    if least is None or most is None or abs(least) <= 100 * (most - least):
        return 0.0
    step = 2.0 ** math.ceil(math.log2(most - least)) if most > least else 0.0
    return round(least / step) * step if step else least
