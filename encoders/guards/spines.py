"""What both engines ask of a *spine*: rows that are encoded against a history, and add to no sum themselves."""

from collections.abc import Mapping

from outfold.core.errors import OutfoldError, listed
from outfold.core.instants import duration
from outfold.core.local_frames import AnyFrame, is_spark_frame
from outfold.spec.plan import Plan


def refuse_other_engine(history: AnyFrame, spine: AnyFrame | None) -> None:
    if spine is not None and is_spark_frame(spine) != is_spark_frame(history):
        raise OutfoldError(
            "the history and `rows` must both be Spark frames, or both be local ones. "
            "Send the local one to Spark with `spark.createDataFrame`."
        )


def needed_columns(plan: Plan) -> dict[str, str]:
    """The features and whatever places a row, each with the setting that names it."""
    spec, scheme = plan.spec, plan.spec.scheme
    if scheme.known_leak:
        raise OutfoldError(f"`{scheme.kind}` takes a row's own label out, and `rows` have none. Use `kfold`.")
    needed = dict.fromkeys(plan.level_columns, "features")
    if spec.noise:
        needed |= dict.fromkeys(spec.id, "id")
    if scheme.sequence:
        return needed | {scheme.sequence: "scheme"}
    if scheme.fold_rule.column:
        return needed | {scheme.fold_rule.column: "scheme.column"}
    return needed | hashed_columns(plan)


def hashed_columns(plan: Plan) -> dict[str, str]:
    """Those that put a row of the spine in the fold that it has in the history."""
    if not plan.unit:
        raise OutfoldError("nothing tells which of the history's rows each of `rows` is. Set `id`, or a `group`.")
    is_permuted = plan.spec.scheme.kind == "ordered"
    names = [*plan.unit, *plan.spec.id] if is_permuted else plan.unit
    return {name: plan.input_columns[name] for name in names}


def markers(plan: Plan) -> list[str]:
    """A spine has no label that could be known."""
    return [] if plan.spec.scheme.has_cut else [*plan.markers]


def longest_delay(plan: Plan) -> int:
    """How long after its time a row of the spine may be trained on, in microseconds."""
    return max((duration(source.delay) for source in plan.targets), default=0)


def refuse_other_kinds(plan: Plan, in_history: Mapping[str, str], in_spine: Mapping[str, str]) -> None:
    """From each needed column's kind. `7` and `"007"` would be two levels, or two ids, and nothing would show it."""
    for name, kind in in_spine.items():
        is_only_a_time = plan.spec.scheme.has_cut and name not in plan.level_columns and name not in plan.spec.id
        kinds = {kind, in_history[name]}
        if len(kinds) > 1 and kinds != {"whole", "float"} and not is_only_a_time and name not in plan.bins:
            raise OutfoldError(
                f"column {name!r} is of the kind {in_history[name]} in the history, and {kind} in `rows`. Cast one."
            )


def not_a_fold(labels: list[str]) -> str:
    return f"which is none of the history's folds: {listed(labels)}"
