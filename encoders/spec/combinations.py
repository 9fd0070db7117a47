"""Which settings cannot stand together, and why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from outfold.aggregates.outputs import OUTPUTS
from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.core.names import refuse_collisions, repeated
from outfold.core.settings import Keys
from outfold.spec.features import Feature
from outfold.spec.plan import Plan, outputs_of
from outfold.spec.schemes import NO_REFRESH
from outfold.spec.sources import Source
from outfold.spec.targets import OF_SCHEME, OF_SPEC

if TYPE_CHECKING:
    from outfold.spec.model import Spec

_NO_ARRIVAL = "`as_of` must know when a label arrives. Set `delay` (`0s` if at once) or `label_time`."


def refuse_unsound(spec: Spec) -> None:
    """With a line for each rule that is broken, so that a spec can be put right in one go."""
    plan = Plan.of(spec)
    lines = [*_of_features(plan), *_of_targets(spec), *_of_outputs(plan)]
    for source in plan.targets:
        lines += _of_target(plan, source)
    lines += [*_of_scheme(plan), *_of_level_columns(plan), *_of_values(plan)]
    if lines:
        raise OutfoldError("\n".join(dict.fromkeys(lines)))

    # These would only repeat the others' findings.
    refuse_collisions([*(column.name for column in plan.columns()), *plan.markers])
    stored = (aggregate.name for tally in plan.tallies for aggregate in tally.aggregates)
    if twice := repeated(stored) or repeated(source.name for source in plan.sources):
        raise OutfoldError(f"two features or targets would be stored as {listed(twice)}. Give one another `name`.")


def lacking(keys: Keys) -> list[str]:
    """What is missing from keys that make no spec for other reasons, and so cannot be checked together."""
    lines = []
    has_own_outputs = "outputs" in keys or mentions(keys, "outputs") or mentions(keys, "values")
    if not keys.get("targets") and (keys.get("target") or not has_own_outputs):
        lines += [_required(key) for key in ("target", "task") if key not in keys]
    scheme = {"kind": keys["scheme"]} if isinstance(keys.get("scheme"), str) else keys.get("scheme")
    if isinstance(scheme, Mapping) and scheme.get("kind") == "as_of":
        if scheme.get("refresh") is None:
            lines.append(NO_REFRESH)
        if keys.get("target") and not (scheme.get("delay") or scheme.get("label_time")):
            lines.append(_NO_ARRIVAL)
    return lines


def mentions(keys: Keys, key: str) -> bool:
    """Whether any feature sets a key, among keys that are not checked yet."""
    features = keys.get("features")
    features = features if isinstance(features, list | tuple) else ()
    return any(dict(feature).get(key) for feature in features if isinstance(feature, Mapping | Feature))


def refuse_lack_of_id(plan: Plan) -> None:
    """For rows that have no position to stand in for their id, as those of Spark and of files have none."""
    spec = plan.spec
    is_hashed = not (spec.scheme.sequence or spec.scheme.fold_rule.column)
    if is_hashed and not plan.unit:
        raise OutfoldError(
            f"`{spec.scheme.kind}` hashes each row's `id`. Name the columns that identify a row in `id`, "
            "or in a job on files with none, add `row_numbers`."
        )
    if spec.noise and not spec.id:
        raise OutfoldError("`noise` is drawn from each row's `id`. Set `id`.")


def _required(key: str) -> str:
    return f"`{key}` is required. Add it to the spec settings."


def _of_features(plan: Plan) -> Iterator[str]:
    features = plan.spec.features
    if not features:
        yield "`features` is empty. Name at least one column."
    if twice := repeated(feature.name for feature in features):
        yield f"`features` holds {listed(twice)} twice, so its columns collide. Give one another `name`."
    for feature in features:
        if not (feature.outputs or plan.spec.outputs or feature.values):
            yield "`outputs` is empty. Ask for `te` at least."
        # A cross takes these from the feature that has them. A feature of that column alone must say so too.
        alone = feature.columns if len(feature.columns) == 1 else ()
        for key, of_spec in (("bins", plan.bins), ("split", plan.lists)):
            own = dict(getattr(feature, key))
            if differing := [column for column in (*own, *alone) if own.get(column) != of_spec.get(column)]:
                yield (
                    f"the features give {differing[0]!r} different `{key}`, or only some give it any. "
                    "Make them the same, or copy the column under another name."
                )
        if exact := plan.normalized.intersection(alone).difference(feature.normalized):
            yield (
                f"only some of the features `normalize` {listed(exact)}. Set `normalize: true` on {feature.name!r} "
                "too, or copy the column under another name."
            )
        if parents := [column for column in feature.parent if column in plan.lists]:
            yield f"{listed(parents)} holds lists, and a level has one `parent`. Cross it in `columns`."
        if len(lists := [column for column in feature.columns if column in plan.lists]) > 1:
            yield f"feature {feature.name!r} crosses the lists {listed(lists)}. Keep one of them in it."


def _of_level_columns(plan: Plan) -> Iterator[str]:
    spec, rule = plan.spec, plan.spec.scheme.fold_rule
    hashed = {*spec.id, spec.entity, rule.group, rule.column}
    if binned := plan.bins.keys() & hashed:
        yield f"{listed(binned)} tells rows or folds apart, so it cannot have `bins`. Bin a copy of it."
    if normalized := plan.normalized & hashed:
        yield (
            f"{listed(normalized)} tells rows or folds apart, so it stays exact. List only the other columns under "
            "`normalize`, or normalize a copy of it."
        )
    if binned := plan.bins.keys() & plan.lists:
        yield f"{listed(binned)} holds lists, whose items cannot have `bins`. Drop those."
    if taken := [column for column in plan.lists if plan.input_columns[column] != "features"]:
        yield f"{listed(taken)} has another role in the spec, so it cannot be a list. Split a copy of it."


def _of_values(plan: Plan) -> Iterator[str]:
    spec, columns = plan.spec, [source.value for source in plan.sources if source.value]
    if labels := [column for column in columns if column in plan.label_columns]:
        yield f"`values` holds {listed(labels)}, which tells a target's label, and a value has no delay. Remove it."
    if len(columns) + len(plan.targets) > limits.TARGETS_AND_VALUES:
        yield f"a spec may have {limits.TARGETS_AND_VALUES} targets and columns of `values` in all. Split it."
    if columns and not spec.scheme.has_cut:
        if not plan.targets:
            yield "with no `target`, `values` look back from a row's time. Use `scheme: {kind: as_of}`, or name one."
        if any("value_sum" in aggregate.outputs for aggregate in plan.aggregates.values()):
            yield "a `sum` of `values` would be larger in serving than in a fold. Use `as_of`, or `mean` and `std`."


def _of_targets(spec: Spec) -> Iterator[str]:
    if spec.targets and spec.target:
        yield "`target` names one target and `targets` several. Keep one."
    if len(spec.targets) > 1 and spec.scheme.fold_rule.stratify:
        yield "`stratify` follows one label, and the `targets` share their folds. Drop it."
    if twice := repeated(target.name or target.target for target in spec.targets):
        yield f"`targets` holds {listed(twice)} twice, so its columns collide. Give one another `name`."
    for settings in () if spec.scheme.has_cut else (*spec.targets, *spec.features):
        for key, value in settings:
            if value and key in (*OF_SCHEME, "window", "half_life"):
                yield f"`{key}` has no meaning under `{spec.scheme.kind}`. Use `scheme: {{kind: as_of}}`."
    for target in spec.targets:
        for key in target.model_fields_set:
            for_all = getattr(spec if key in OF_SPEC else spec.scheme, key, None)
            if getattr(target, key) is None and for_all is not None:
                yield (
                    f"target {target.target!r} cannot do without the `{key}` that is set for all. "
                    "Move that key to the targets that have one."
                )


def _of_target(plan: Plan, source: Source) -> Iterator[str]:
    spec, task, prior = plan.spec, source.task, source.prior
    stratify = spec.scheme.fold_rule.stratify
    if not task:
        yield _required("task")
    elif source.positive is not None and task != "binary":
        yield f"`positive` is for a binary task, not {task}. Drop it."
    elif source.classes and task != "multiclass":
        yield f"`classes` is for a multiclass task, not {task}. Drop it."
    if repeated(source.classes or ()):
        yield "`classes` lists a label twice. Remove one."
    if prior is not None and task == "multiclass":
        yield "one `prior` cannot serve several classes. Drop it."
    if prior and task == "binary" and not 0 <= prior <= 1:
        yield f"`prior` is {prior}. Use a rate from 0 to 1."
    if source.trials and (task != "binary" or source.positive is not None):
        yield "with `trials` the target counts the successes. Set `task: binary`, with no `positive`."
    if source.trials and stratify:
        yield "`stratify` needs one label for each row, and a row of `trials` has many. Keep one."
    if task == "regression" and stratify:
        yield "`stratify` balances classes, and a regression has none. Drop it."
    if task == "regression" and (odds := [name for name in outputs_of(spec) if OUTPUTS[name].needs_odds]):
        yield f"a regression has no odds. Remove {listed(odds)} from `outputs`."

    settings = spec.scheme.columns | {key: getattr(source, key) for key in ("label_time", "weight", "entity", "trials")}
    named = {key: [column] for key, column in settings.items()} | {"features": plan.level_columns, "id": spec.id}
    if leaking := [key for key, columns in named.items() if source.target in columns]:
        yield f"{listed(leaking)} holds the target {source.target!r}, which leaks it. Remove it."

    if spec.scheme.has_cut and not (source.delay or source.label_time):
        yield _NO_ARRIVAL
    if spec.scheme.has_cut and source.provisional is not None:
        if not (source.delay and source.label_time):
            yield "a `provisional` label stands from `time` + `delay` until `label_time`. Set both."
        if source.absent_until_label_time:
            yield "a late label is either `provisional` or `absent_until_label_time`. Keep one."
        if "pending" in outputs_of(spec):
            yield (
                "`pending` beside a `provisional` label would count the labels that are going to change, which serving "
                "cannot know. Use `count` with a `window` as long as the `delay`."
            )


def _of_scheme(plan: Plan) -> Iterator[str]:
    spec, scheme, aggregates = plan.spec, plan.spec.scheme, plan.aggregates.values()
    if spec.entity:
        if not (scheme.hides_own_fold or scheme.has_cut):
            yield f"`entity` needs `kfold` or `as_of`: under `{scheme.kind}` a row would see its own entity. Drop one."
        if spec.weight:
            yield "`entity` counts each entity once, so `weight` has no meaning. Keep one."
        if scheme.fold_rule.stratify:
            yield "`stratify` needs one label for each `entity`. Keep one."
        if any(aggregate.source.entity and aggregate.horizon.half_life for aggregate in aggregates):
            yield "`entity` counts each entity once, so `half_life` has nothing to weigh. Use a `window`."
    if scheme.sequence and plan.automatic:
        yield (
            f"`smoothing: auto` would read labels that come later in {scheme.sequence!r}. "
            "Set a number; `outfold tune` finds one."
        )
    for column, key in {scheme.fold_rule.group: "scheme.group", spec.entity: "entity"}.items():
        if column in plan.level_columns and scheme.hides_own_fold:
            yield (
                f"`features` holds {column!r}, which is also the `{key}`: each of its levels would lie in "
                "one fold and see nothing. Remove it from `features`."
            )
    if getattr(scheme, "shrink_to_longer", False) and not any(aggregate.longer for aggregate in aggregates):
        yield "`shrink_to_longer` needs several windows or half lives. List them, or drop it."


def _of_outputs(plan: Plan) -> Iterator[str]:
    spec = plan.spec

    def asked(trait: str) -> list[str]:
        return [name for name in outputs_of(spec) if getattr(OUTPUTS[name], trait)]

    has_target = spec.target or spec.targets
    if not has_target and asked("reads_label"):
        yield from (_required(key) for key in ("target", "task") if not getattr(spec, key))
    elif not has_target and (weighing := [key for key in ("weight", "trials", "entity") if getattr(spec, key)]):
        yield f"{listed(weighing)} says how labels count, and the spec has no `target`. Drop it."
    if spec.noise and (exact := asked("reveals_te")):
        yield f"{listed(exact)} would give away the `te` that `noise` hides. Drop one."
    if not spec.scheme.has_cut and (timed := asked("needs_time")):
        yield (
            f"{listed(timed)} looks back from a row's time, which `{spec.scheme.kind}` does not know. "
            "Use `scheme: {kind: as_of}`, or drop it from `outputs`."
        )
    if spec.min_count > 1 and (single := asked("times")):
        yield f"{listed(single)} tells of single rows, which `min_count` hides. Drop one."
    if spec.entity and (single := [name for name in asked("times") if OUTPUTS[name].reads_label]):
        yield f"{listed(single)} reads rows, and `entity` counts entities. Drop one."
