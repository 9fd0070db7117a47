"""Which settings cannot stand together, and why."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from outfold.aggregates.outputs import OUTPUTS
from outfold.core.errors import OutfoldError, listed
from outfold.core.names import refuse_collisions, repeated
from outfold.spec.plan import Plan, outputs_of
from outfold.spec.schemes import NO_REFRESH
from outfold.spec.sources import Source, targets_of
from outfold.spec.targets import OF_SCHEME, OF_SPEC

if TYPE_CHECKING:
    from outfold.spec.model import Spec

_NO_ARRIVAL = "`as_of` must know when a label arrives. Set `delay` (`0s` if at once) or `label_time`."


def refuse_unsound(spec: Spec) -> None:
    """With a line for each check that fails, so that a spec can be put right in one go."""
    plan = Plan.of(spec)
    checks = [partial(check, spec) for check in (_check_feature_names, _check_targets, _check_outputs)]
    for source in plan.targets:
        checks += [partial(_check_task, source), partial(_check_trials, spec, source)]
        checks.append(partial(_check_label_is_hidden, plan, source))
        if spec.scheme.has_cut:
            checks.append(partial(_check_label_arrives, source))
    of_plan = _check_scheme, _check_horizons, _check_bins, _check_normalize, _check_lists
    checks += [partial(check, plan) for check in of_plan]
    lines = []
    for check in checks:
        try:
            check()
        except OutfoldError as refusal:
            lines += str(refusal).splitlines()
    if lines:
        raise OutfoldError("\n".join(dict.fromkeys(lines)))
    _check_names(plan)  # which would only repeat the others' findings


def lacking(keys: Mapping[str, Any]) -> list[str]:
    """What is missing from keys that make no spec for other reasons, and so cannot be checked together."""
    lines = [] if "features" in keys else [_required("features")]
    has_own_outputs = "outputs" in keys or "outputs" in str(keys.get("features"))
    if not keys.get("targets") and (keys.get("target") or not has_own_outputs):
        lines += [_required(key) for key in ("target", "task") if key not in keys]
    scheme = {"kind": keys["scheme"]} if isinstance(keys.get("scheme"), str) else keys.get("scheme")
    if isinstance(scheme, Mapping) and scheme.get("kind") == "as_of":
        if scheme.get("refresh") is None:
            lines.append(NO_REFRESH)
        if keys.get("target") and not (scheme.get("delay") or scheme.get("label_time")):
            lines.append(_NO_ARRIVAL)
    return lines


def _check_targets(spec: Spec) -> None:
    if spec.targets and spec.target:
        raise OutfoldError("`target` names one target and `targets` several. Keep one.")
    if len(spec.targets) > 1 and spec.scheme.fold_rule.stratify:
        raise OutfoldError("`stratify` follows one label, and the `targets` share their folds. Drop it.")
    if twice := repeated(target.name or target.target for target in spec.targets):
        raise OutfoldError(f"`targets` holds {listed(twice)} twice, so its columns collide. Give one another `name`.")
    timed = [key for key in OF_SCHEME if any(getattr(target, key) for target in spec.targets)]
    timed += [key for key in ("window", "half_life") if any(getattr(feature, key) for feature in spec.features)]
    if timed and not spec.scheme.has_cut:
        raise OutfoldError(f"`{timed[0]}` has no meaning under `{spec.scheme.kind}`. Use `scheme: {{kind: as_of}}`.")
    for target in spec.targets:
        for key in (*OF_SPEC, *OF_SCHEME):
            is_set_to_null = key in target.model_fields_set and getattr(target, key) is None
            if is_set_to_null and getattr(spec if key in OF_SPEC else spec.scheme, key, None) is not None:
                raise OutfoldError(
                    f"target {target.target!r} cannot do without the `{key}` that is set for all. "
                    "Move that key to the targets that have one."
                )


def _check_horizons(plan: Plan) -> None:
    shrinks = any(aggregate.longer for aggregate in plan.aggregates.values())
    if getattr(plan.spec.scheme, "shrink_to_longer", False) and not shrinks:
        raise OutfoldError("`shrink_to_longer` needs several windows or half lives. List them, or drop it.")
    if any(tally.source.entity and tally.horizon.half_life for tally in plan.tallies):
        raise OutfoldError("`entity` counts each entity once, so `half_life` has nothing to weigh. Use a `window`.")


def _check_names(plan: Plan) -> None:
    aggregates = [aggregate for tally in plan.tallies for aggregate in tally.aggregates]
    columns = [column for aggregate in aggregates for column in aggregate.columns(aggregate.source.classes)]
    refuse_collisions([*(column.name for column in columns), *plan.markers])
    if twice := repeated(aggregate.name for aggregate in aggregates) or repeated(each.name for each in plan.sources):
        raise OutfoldError(f"two features or targets would be stored as {listed(twice)}. Give one another `name`.")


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


def _check_task(source: Source) -> None:
    task, prior = source.task, source.prior
    if not task:
        raise OutfoldError(_required("task"))
    if source.positive is not None and task != "binary":
        raise OutfoldError(f"`positive` is for a binary task, not {task}. Drop it.")
    if source.classes and task != "multiclass":
        raise OutfoldError(f"`classes` is for a multiclass task, not {task}. Drop it.")
    if repeated(source.classes or ()):
        raise OutfoldError("`classes` lists a label twice. Remove one.")
    if prior is not None and task == "multiclass":
        raise OutfoldError("one `prior` cannot serve several classes. Drop it.")
    if prior and task == "binary" and not 0 <= prior <= 1:
        raise OutfoldError(f"`prior` is {prior}. Use a rate from 0 to 1.")


def _check_trials(spec: Spec, source: Source) -> None:
    if not source.trials:
        return
    if source.task != "binary" or source.positive is not None:
        raise OutfoldError("with `trials` the target counts the successes. Set `task: binary`, with no `positive`.")
    if spec.scheme.fold_rule.stratify:
        raise OutfoldError("`stratify` needs one label for each row, and a row of `trials` has many. Keep one.")


def _check_label_arrives(source: Source) -> None:
    if not (source.delay or source.label_time):
        raise OutfoldError(_NO_ARRIVAL)
    if source.provisional is not None and not (source.delay and source.label_time):
        raise OutfoldError("a `provisional` label stands from `time` + `delay` until `label_time`. Set both.")
    if source.provisional is not None and source.absent_until_label_time:
        raise OutfoldError("a late label is either `provisional` or `absent_until_label_time`. Keep one.")


def _check_scheme(plan: Plan) -> None:
    spec, scheme = plan.spec, plan.spec.scheme
    group, stratify = scheme.fold_rule.group, scheme.fold_rule.stratify
    if spec.entity and not (scheme.hides_own_fold or scheme.has_cut):
        raise OutfoldError(
            f"`entity` needs `kfold` or `as_of`: under `{scheme.kind}` a row would see its own entity. Drop one."
        )
    if spec.entity and spec.weight:
        raise OutfoldError("`entity` counts each entity once, so `weight` has no meaning. Keep one.")
    if spec.entity and stratify:
        raise OutfoldError("`stratify` needs one label for each `entity`. Keep one.")
    if stratify and any(source.task == "regression" for source in plan.targets):
        raise OutfoldError("`stratify` balances classes, and a regression has none. Drop it.")
    if scheme.sequence and plan.automatic:
        raise OutfoldError(
            f"`smoothing: auto` would read labels that come later in {scheme.sequence!r}. "
            "Set a number; `outfold tune` finds one."
        )
    for column, key in {group: "scheme.group", spec.entity: "entity"}.items():
        if column in plan.level_columns and scheme.hides_own_fold:
            raise OutfoldError(
                f"`features` holds {column!r}, which is also the `{key}`: each of its levels would lie in "
                "one fold and see nothing. Remove it from `features`."
            )


def _check_label_is_hidden(plan: Plan, source: Source) -> None:
    spec = plan.spec
    settings = spec.scheme.columns | {key: getattr(source, key) for key in ("label_time", "weight", "entity", "trials")}
    label_derived = [key for key, column in settings.items() if column == source.target]
    if source.target in plan.level_columns:
        label_derived.append("features")
    if source.target in spec.id:
        label_derived.append("id")
    if label_derived:
        raise OutfoldError(f"{listed(label_derived)} holds the target {source.target!r}, which leaks it. Remove it.")


def _check_feature_names(spec: Spec) -> None:
    twice = repeated(feature.name for feature in spec.features)
    if not spec.features:
        raise OutfoldError("`features` is empty. Name at least one column.")
    if twice:
        raise OutfoldError(f"`features` holds {listed(twice)} twice, so its columns collide. Give one another `name`.")


def _check_agreement(plan: Plan, key: str, of_spec: Mapping[str, object]) -> None:
    """A cross takes a column's `bins` or `split` from the feature that has it. One of that column alone must say so."""
    for feature in plan.spec.features:
        own = dict(getattr(feature, key))
        for column in {*own, *feature.columns} if len(feature.columns) == 1 else own:
            if own.get(column) != of_spec.get(column):
                raise OutfoldError(
                    f"the features give {column!r} different `{key}`, or only some give it any. "
                    "Make them the same, or copy the column under another name."
                )


def _check_bins(plan: Plan) -> None:
    _check_agreement(plan, "bins", plan.bins)
    if hashed := [name for name in _hashed_columns(plan.spec) if name in plan.bins]:
        raise OutfoldError(f"{listed(hashed)} tells rows or folds apart, so it cannot have `bins`. Bin a copy of it.")


def _check_normalize(plan: Plan) -> None:
    """As with bins, a cross follows the feature that normalizes its column, and a feature of that column says so."""
    spec, normalized = plan.spec, plan.normalized
    for feature in spec.features:
        column, *others = feature.columns
        if not others and column in normalized and column not in feature.normalized:
            raise OutfoldError(
                f"only some of the features `normalize` {column!r}. Set `normalize: true` on {feature.name!r} too, "
                "or copy the column under another name."
            )
    if hashed := [name for name in _hashed_columns(spec) if name in normalized]:
        raise OutfoldError(
            f"{listed(hashed)} tells rows or folds apart, so it stays exact. List only the other columns under "
            "`normalize`, or normalize a copy of it."
        )


def _hashed_columns(spec: Spec) -> list[str]:
    rule = spec.scheme.fold_rule
    return [name for name in (*spec.id, spec.entity, rule.group, rule.column) if name]


def _check_lists(plan: Plan) -> None:
    lists = plan.lists
    for feature in plan.spec.features:
        held = [column for column in feature.path if column in lists]
        if parents := [column for column in held if column in feature.parent]:
            raise OutfoldError(f"{listed(parents)} holds lists, and a level has one `parent`. Cross it in `columns`.")
        if len(held) > 1:
            raise OutfoldError(f"feature {feature.name!r} crosses the lists {listed(held)}. Keep one of them in it.")
    _check_agreement(plan, "split", lists)
    if binned := [column for column in lists if column in plan.bins]:
        raise OutfoldError(f"{listed(binned)} holds lists, whose items cannot have `bins`. Drop those.")
    if taken := [column for column in lists if plan.input_columns[column] != "features"]:
        raise OutfoldError(f"{listed(taken)} has another role in the spec, so it cannot be a list. Split a copy of it.")


def _check_outputs(spec: Spec) -> None:
    asked, targets = {name: OUTPUTS[name] for name in outputs_of(spec)}, targets_of(spec)
    odds = [name for name, output in asked.items() if output.needs_odds]
    exact = [name for name, output in asked.items() if output.reveals_te]
    timed = [name for name, output in asked.items() if output.needs_time]
    of_single_rows = [name for name, output in asked.items() if output.times]
    of_single_labels = [name for name in of_single_rows if asked[name].reads_label]
    if not all(feature.outputs or spec.outputs for feature in spec.features):
        raise OutfoldError("`outputs` is empty. Ask for `te` at least.")
    if not targets and any(output.reads_label for output in asked.values()):
        raise OutfoldError("\n".join(_required(key) for key in ("target", "task") if not getattr(spec, key)))
    if odds and any(source.task == "regression" for source in targets):
        raise OutfoldError(f"a regression has no odds. Remove {listed(odds)} from `outputs`.")
    if spec.noise and exact:
        raise OutfoldError(f"{listed(exact)} would give away the `te` that `noise` hides. Drop one.")
    if timed and not spec.scheme.has_cut:
        raise OutfoldError(
            f"{listed(timed)} looks back from a row's time, which `{spec.scheme.kind}` does not know. "
            "Use `scheme: {kind: as_of}`, or drop it from `outputs`."
        )
    if "pending" in asked and any(source.provisional is not None for source in targets):
        raise OutfoldError(
            "`pending` beside a `provisional` label would count the labels that are going to change, which serving "
            "cannot know. Use `count` with a `window` as long as the `delay`."
        )
    if of_single_rows and spec.min_count > 1:
        raise OutfoldError(f"{listed(of_single_rows)} tells of single rows, which `min_count` hides. Drop one.")
    if of_single_labels and spec.entity:
        raise OutfoldError(f"{listed(of_single_labels)} reads rows, and `entity` counts entities. Drop one.")
    if not targets and (weighing := [key for key in ("weight", "trials", "entity") if getattr(spec, key)]):
        raise OutfoldError(f"{listed(weighing)} says how labels count, and the spec has no `target`. Drop it.")
