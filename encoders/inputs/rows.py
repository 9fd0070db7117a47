"""The input, checked in one pass, with its keys and measures as expressions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core.bins import Edges
from outfold.core.errors import OutfoldError
from outfold.core.names import refuse_collisions
from outfold.engine import plans
from outfold.engine.columns import ROW_POSITION, col, require
from outfold.inputs import bin_columns, fingerprint, first_pass, key_columns, level_columns
from outfold.inputs.first_pass import Measure, Sample
from outfold.inputs.local_fingerprint import Outline
from outfold.inputs.measures import measures_of
from outfold.inputs.stability import CHANGED, Tripwire
from outfold.inputs.target import Target, not_finite, number
from outfold.inputs.validation import Fault
from outfold.spec import Added, Spec

KnownLabels = Mapping[str, tuple[str, ...]]  # of an earlier fit, by the target's name

# A local frame's row is hashed by so many low bits of its `ROW_POSITION`. In a copy of an earlier row they hold that
# row's position, and its own stands above them.
POSITION_BITS = 32


class Labels(NamedTuple):
    """What the first pass found of one target."""

    target: Target
    origin: float  # squares are taken about it, so that targets such as 1e9 ± 1 keep their variance
    fingerprint: str
    sample: Sample  # empty without an id
    most_counted: float  # the labelled rows or trials, which no count can exceed
    outline: Outline | None  # where the fingerprint alone would not know the rows again


@dataclass(frozen=True)
class Rows:
    """If the spec is split, whatever concerns a label must be asked of one of the `strands`."""

    df: DataFrame  # fails a query that finds other rows than the first pass did
    spec: Spec
    by_target: Mapping[str, Labels]
    count: int
    source: DataFrame  # the frame without that check
    files: str | None  # a digest of its files' names, as they were at the first pass
    found: Mapping[str, Any] = field(default_factory=dict)  # whatever else the pass was asked to measure
    given: DataFrame | None = None  # the caller's own frame, of which `source` may be a kept copy
    edges: Edges = field(default_factory=dict)

    @property
    def strands(self) -> list["Rows"]:
        """The same rows under each strand of the spec."""
        return [replace(self, spec=strand) for strand in self.spec.strands]

    @property
    def labels(self) -> Labels:
        return self.by_target[self.spec.place.target]

    @property
    def target(self) -> Target:
        return self.labels.target

    @property
    def origin(self) -> float:
        return self.labels.origin

    def as_fitted(self, origin: float, edges: Edges) -> "Rows":
        """One strand's rows, with what an earlier fit chose."""
        return replace(self, by_target={self.spec.place.target: self.labels._replace(origin=origin)}, edges=edges)

    @property
    def added(self) -> list[Added]:
        return [column for strand in self.strands for column in strand.spec.added(strand.target.classes)]

    def key(self, columns: Sequence[str]) -> Column:
        if [*columns] == [ROW_POSITION]:
            return col(ROW_POSITION).bitwiseAND(2**POSITION_BITS - 1).cast("string")
        return level_columns.key(self.df.schema, columns, self.spec, self.edges)

    @property
    def batch(self) -> tuple[str, Outline | None]:
        """The fingerprint and the outline by which a version remembers one strand's rows."""
        as_sent = None if self.given is None else fingerprint.OUTLINES_AS_SENT.get(self.given)
        if not as_sent:
            return self.labels.fingerprint, self.labels.outline
        outline = as_sent[self.spec.place.target]
        return outline.fingerprint, outline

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
        return self.target.values(self.df.schema)

    @property
    def unit_weight(self) -> Column:
        """Of the row, or of each of its trials. It is 0 for a row with no label, which so counts for nobody."""
        return F.when(self.y[0].isNotNull(), _weight(self.df.schema, self.spec)).otherwise(0.0)

    @property
    def trials(self) -> Column | None:
        return number(self.df.schema[self.spec.trials]) if self.spec.trials else None

    @property
    def weight(self) -> Column:
        """Of the whole row."""
        return self.measures()["n"]

    def measures(self, y: Sequence[Column] | None = None) -> dict[str, Column]:
        """What each row adds to its level, with its own label or with `y` in its place."""
        return measures_of(self.spec, y or self.y, self.unit_weight, self.origin, self.trials)

    def refuse_changed(self) -> None:
        """If the source has other files by now, read it again, and refuse it unless the rows are the same."""
        if plans.list_files(self.source) == self.files:
            return
        before = self.by_target.values()
        now = self.source.agg(*(fingerprint.of_rows(self.source.schema, each.target.spec) for each in before))
        if [*now.collect()[0]] != [each.fingerprint for each in before]:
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
    known: KnownLabels | None = None,
) -> Rows:
    """`known` marks a batch that adds to an earlier fit, and holds that fit's labels."""
    files, schema = plans.list_files(df), df.schema
    targets = {name: Target.find(df, each, (known or {}).get(name, ())) for name, each in spec.by_target.items()}
    all_faults, asked, labelled = [], dict(measures or {}), []
    for at, target in enumerate(targets.values()):
        y = target.values(schema)[0]
        has_label = y.isNotNull() & (_weight(schema, spec) > 0)
        counted = number(schema[target.spec.trials]) if target.spec.trials else F.lit(1.0)
        asked[f"counted{at}"] = Measure(F.sum, F.when(has_label, counted))
        asked |= {f"least{at}": Measure(F.min, y), f"most{at}": Measure(F.max, y)}
        if fingerprint.needs_outline(target.spec):
            outlined = fingerprint.outline_sums(schema, target.spec, f"outline{at}")
            asked |= {name: Measure(F.sum, piece) for name, piece in outlined.items()}
        all_faults += target.faults(schema)
        labelled.append((target.spec, has_label))
    all_faults += [*_faults(schema, spec), *faults]
    first_label = next(iter(targets.values())).values(schema)[0]
    tripwire = Tripwire.over(schema, _watched_columns(spec, faults), positive=first_label > 0)
    scan = first_pass.run(df, labelled, tripwire, all_faults, asked)

    by_target = {name: _labels_found(scan, at, target) for at, (name, target) in enumerate(targets.items())}
    rows = Rows(scan.guarded, spec, by_target, scan.rows, df, files, scan.measured)
    if known is not None:
        return rows
    _refuse_nothing_to_learn(rows)
    refuse_collisions([added.name for added in rows.added])
    return replace(rows, edges=bin_columns.find_edges(rows.df, spec))


def _labels_found(scan: first_pass.FirstPass, at: int, target: Target) -> Labels:
    least, most, counted = (scan.measured[f"{name}{at}"] for name in ("least", "most", "counted"))
    origin = _origin(least, most) if target.spec.task == "regression" else 0.0
    outline = None
    if fingerprint.needs_outline(target.spec):
        outline = fingerprint.outline_of(scan.measured, scan.rows, scan.guarded.schema, target.spec, f"outline{at}")
    return Labels(target, origin, scan.fingerprints[at], scan.samples[at], counted or 0, outline)


def _watched_columns(spec: Spec, faults: Sequence[Fault]) -> list[str]:
    """Those that say who a row is, what its label is, and who sees it. Without an id, only its levels say who."""
    roles = [name for name, setting in spec.input_columns.items() if setting != "features"]
    names = [*(spec.id or spec.level_columns), *roles, *(fault.column for fault in faults)]
    return list(dict.fromkeys(names))


def _refuse_nothing_to_learn(rows: Rows) -> None:
    if not rows.count:
        raise OutfoldError("the input has no rows. Check its location and any filter.")
    for labels in rows.by_target.values():
        spec = labels.target.spec
        if not labels.most_counted:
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


def _faults(schema: T.StructType, spec: Spec) -> list[Fault]:
    faults = bin_columns.faults(schema, spec.level_columns, spec.bins)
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
