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
from outfold.engine.columns import col, require
from outfold.inputs import fingerprint, key_columns
from outfold.inputs.measures import measures_of
from outfold.inputs.target import Target, not_finite, number
from outfold.inputs.validation import Fault, survey
from outfold.spec import Spec


@dataclass(frozen=True)
class Rows:
    df: DataFrame
    spec: Spec
    target: Target
    count: int
    fingerprint: str
    origin: float  # squares are taken about it, so that targets such as 1e9 ± 1 keep their variance
    sample: tuple[tuple[int, int], ...] = ()  # `fingerprint.id_hash` and `row_hash` of some rows, if there is an id
    found: Mapping[str, Any] = field(default_factory=dict)  # whatever else the pass was asked to measure

    def key(self, columns: Sequence[str]) -> Column:
        return key_columns.key(self.df.schema, columns)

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


def scan_and_check(
    df: DataFrame,
    spec: Spec,
    *,
    faults: Sequence[Fault] = (),
    measures: Mapping[str, Column] | None = None,
    known: tuple[str, ...] | None = None,
) -> Rows:
    """`known` marks a batch that adds to an earlier fit, and holds that fit's labels."""
    target = Target.find(df, spec, known or ())
    y = target.values(df.schema[spec.target])[0]
    asked = {
        "count": F.count("*"),
        "labelled": F.count_if(y.isNotNull() & (_weight(df.schema, spec) > 0)),
        "least": F.min(y),
        "most": F.max(y),
        "fingerprint": fingerprint.of_rows(df.schema, spec),
    }
    found = survey(df, [*_faults(df.schema, target), *faults], {**asked, **(measures or {})})
    if known is None:
        if not found["count"]:
            raise OutfoldError("the input has no rows. Check its location and any filter.")
        if not found["labelled"]:
            raise OutfoldError(
                f"target {spec.target!r} has no label{' with a weight above 0' * bool(spec.weight)} "
                "in any row. Fit on rows whose outcome is known."
            )
        refuse_collisions([added.name for added in spec.added(target.classes)])
    origin = _origin(found["least"], found["most"]) if spec.task == "regression" else 0.0
    return Rows(df, spec, target, found["count"], found["fingerprint"], origin, (), found)


def check_columns(df: DataFrame, spec: Spec, added: Sequence[str] | None = None) -> None:
    """What can be refused from the schema alone. `added` names the markers that the frame is to gain."""
    if not isinstance(spec, Spec):
        raise OutfoldError(f"the spec is a {type(spec).__name__}. Build one with outfold.Spec(...).")
    require(df, spec.input_columns)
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
