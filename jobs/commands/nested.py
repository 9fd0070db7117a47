"""Write every row once for each outer fold, encoded for nested cross-validation.

Each outer fold is one pass and one commit. Run it again after a crash, and it skips the finished passes.
"""

import hashlib
from argparse import ArgumentParser

from pyspark.sql import DataFrame

from outfold import Spec
from outfold.engine.workspace import Workspace
from outfold.inputs import fingerprint
from outfold.jobs import flags, writing
from outfold.jobs.context import Context
from outfold.jobs.csv_types import Roles
from outfold.jobs.terminal import log, say, step
from outfold.nesting import Outer, scan_and_nest
from outfold.storage.location import Location

_STAMP = "outfold.nested.stamp"


def add(parser: ArgumentParser) -> None:
    flags.conf(parser)
    parser.add_argument(
        "--outer",
        default="5",
        help="a count (default: 5), a column of folds, or under as_of cut times joined by commas",
    )
    parser.add_argument("--only", metavar="FOLD", help="compute this outer fold alone")
    parser.add_argument("--output", required=True, help=f"where to write, as Delta: {flags.LOCATION}")
    flags.source(parser)


def run(context: Context) -> None:
    args, spec, output = context.args, context.job.spec, Location.of(context.args.output)
    outer = _outer(args.outer, spec)
    df = context.read(Roles.of(spec, also_text=[outer] if isinstance(outer, str) else []), [output])
    spark = context.spark
    writing.refuse_unsafe(spark, output)
    workspace = Workspace.of(spark, context.job.broadcast_mb)
    with step("Checking the rows"):
        nesting, stamp = scan_and_nest(df, spec, outer, workspace), _stamp(df, spec, outer)
    begun = writing.properties_of(spark, output).get(_STAMP) == stamp
    finished = {row[0] for row in output.read(spark).select("outer_fold").distinct().collect()} if begun else set()
    for index in range(len(nesting.labels)) if args.only is None else [nesting.index(args.only)]:
        label = nesting.labels[index]
        if label in finished:
            log(f"Outer fold {label}: already written")
            continue
        with step(f"Outer fold {label}"):
            if begun:
                writing.replace_partition(nesting.fold(index), output, "outer_fold", label)
            else:
                writing.replace(nesting.fold(index), output, {_STAMP: stamp}, partition="outer_fold")
        begun = True
    workspace.release()
    say(f"Nested table: {output}")


def _outer(written: str, spec: Spec) -> Outer:
    if written.isascii() and written.isdigit():
        return int(written)
    return [cut.strip() for cut in written.split(",")] if spec.scheme.has_cut else written


def _stamp(df: DataFrame, spec: Spec, outer: Outer) -> str:
    """Passes belong together only if all of this is the same."""
    content = df.agg(fingerprint.of_everything(df.schema)).collect()[0][0]
    return hashlib.sha256(repr([spec.model_dump_json(), outer, df.dtypes, content]).encode()).hexdigest()
