"""Write every row once for each outer fold, encoded for nested cross-validation.

Each outer fold is one pass and one commit. Run it again after a crash, and it skips the finished passes.
"""

from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import closing

from pyspark.sql import DataFrame, SparkSession

from outfold import Spec
from outfold.core.local_frames import LocalFrame
from outfold.guards.refusals import Outer, chosen_outer_folds
from outfold.jobs import flags, in_process, writing
from outfold.jobs.context import Context
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import log, say, step
from outfold.nesting import nest_in_process
from outfold.spark.engine.workspace import Workspace
from outfold.spark.rates.nested_fits import compute_stamp, scan_and_nest
from outfold.spark.scratch import workspace_for
from outfold.spec.plan import Plan
from outfold.storage.location import Location
from outfold.storage.properties import read_properties

_STAMP = "outfold.nested.stamp"


def add(parser: ArgumentParser) -> None:
    flags.conf(parser)
    parser.add_argument(
        "--outer",
        default="5",
        help="a count (default: 5), a column of folds, or under as_of cut times joined by commas",
    )
    parser.add_argument("--only", metavar="FOLD", help="compute this outer fold alone")
    parser.add_argument(
        "--freeze",
        action="store_true",
        help="under as_of, give validation rows the rates of the outer cut (default: those of each row's own cut)",
    )
    parser.add_argument("--output", required=True, help=f"where to write, as Delta: {flags.LOCATION}")
    flags.source(parser)


def run(context: Context) -> None:
    args, job, spec = context.args, context.job, context.job.spec
    output, outer = Location.of(args.output), _outer(args.outer, spec)
    df = context.read(Roles.of(spec, also_text=[outer] if isinstance(outer, str) else []))
    spark = context.spark
    writing.refuse_unsafe(spark, output)
    with closing(workspace_for(spark, job.broadcast_mb, job.scratch)) as workspace:
        with step("Checking the rows"):
            labels, encode = _nest(df, spec, outer, workspace, args.freeze)
            stamp = compute_stamp(df, spec, outer, args.freeze)
        finished = _find_finished(spark, output, stamp)
        # One pass for all the outer folds would be about 5% faster, but it spills gigabytes and cannot resume.
        for index in chosen_outer_folds(labels, args.only):
            label = labels[index]
            if label in finished:
                log(f"Outer fold {label}: already written")
                continue
            with step(f"Outer fold {label}"):
                if finished:
                    writing.replace_partition(encode(index), output, "outer_fold", label)
                else:
                    writing.replace(encode(index), output, {_STAMP: stamp}, partition="outer_fold")
            finished.add(label)
    say(f"Nested table: {output}")


def _nest(
    df: DataFrame, spec: Spec, outer: Outer, workspace: Workspace, freeze: bool
) -> tuple[Sequence[int | str], Callable[[int], DataFrame]]:
    """The labels of the outer folds, and the way from a fold's index to its rows."""
    plan, held = Plan.of(spec), None
    if plan.unit or not isinstance(outer, int):  # the rows of files have no position to hash
        column = outer if isinstance(outer, str) else None
        held = in_process.hold(df, spec, [*plan.markers, "outer_fold", "role"], column)
    if held is None:
        on_engine = scan_and_nest(df, spec, outer, workspace, freeze)
        return on_engine.labels, on_engine.fold
    nesting = nest_in_process(LocalFrame.demand(held.table), spec, outer, freeze)

    def encode(index: int) -> DataFrame:
        kept, added = nesting.fold(index)
        return held.with_columns(added, kept)

    return nesting.labels, encode


def _find_finished(spark: SparkSession, output: Location, stamp: str) -> set[int | str]:
    """The outer folds that an earlier run of this very job has written."""
    if read_properties(spark, output).get(_STAMP) != stamp:
        return set()
    return {row.outer_fold for row in output.read(spark).select("outer_fold").distinct().collect()}


def _outer(written: str, spec: Spec) -> Outer:
    if written.isascii() and written.isdigit():
        return int(written)
    return [cut.strip() for cut in written.split(",")] if spec.scheme.has_cut else written
