"""Write every row once for each outer fold, encoded for nested cross-validation.

Each outer fold is one pass and one commit. Run it again after a crash, and it skips the finished passes.
"""

from argparse import ArgumentParser
from contextlib import closing

from pyspark.sql import SparkSession

from outfold import Spec
from outfold.inputs.refusals import Outer
from outfold.jobs import flags, writing
from outfold.jobs.context import Context
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import log, say, step
from outfold.rates.nested_fits import compute_stamp, scan_and_nest
from outfold.storage.location import Location
from outfold.storage.properties import read_properties
from outfold.storage.scratch import workspace_for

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
            nesting = scan_and_nest(df, spec, outer, workspace, args.freeze)
            stamp = compute_stamp(df, spec, outer, args.freeze)
        finished = _find_finished(spark, output, stamp)
        # One pass for all the outer folds would be about 5% faster, but it spills gigabytes and cannot resume.
        for index in nesting.indices(args.only):
            label = nesting.labels[index]
            if label in finished:
                log(f"Outer fold {label}: already written")
                continue
            with step(f"Outer fold {label}"):
                if finished:
                    writing.replace_partition(nesting.fold(index), output, "outer_fold", label)
                else:
                    writing.replace(nesting.fold(index), output, {_STAMP: stamp}, partition="outer_fold")
            finished.add(label)
    say(f"Nested table: {output}")


def _find_finished(spark: SparkSession, output: Location, stamp: str) -> set[int | str]:
    """The outer folds that an earlier run of this very job has written."""
    if read_properties(spark, output).get(_STAMP) != stamp:
        return set()
    return {row.outer_fold for row in output.read(spark).select("outer_fold").distinct().collect()}


def _outer(written: str, spec: Spec) -> Outer:
    if written.isascii() and written.isdigit():
        return int(written)
    return [cut.strip() for cut in written.split(",")] if spec.scheme.has_cut else written
