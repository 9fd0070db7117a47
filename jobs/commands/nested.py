"""Write every row once for each outer fold, encoded for nested cross-validation.

Each outer fold is one pass and one commit. Run it again after a crash, and it skips the finished passes.
"""

import hashlib
from argparse import ArgumentParser
from contextlib import ExitStack, closing
from typing import Any

from outfold import Spec
from outfold.core.local_frames import LocalFrame
from outfold.core.progress import log, step
from outfold.guards import local_fingerprint
from outfold.guards.refusals import Outer, chosen_outer_folds
from outfold.jobs import flags
from outfold.jobs.context import Context
from outfold.jobs.readers.local_rows import LocalRows
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import say
from outfold.jobs.writing import Output
from outfold.nesting import nest_in_process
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
    parser.add_argument(
        "--freeze",
        action="store_true",
        help="under as_of, give validation rows the rates of the outer cut (default: those of each row's own cut)",
    )
    parser.add_argument("--output", required=True, help=f"where to write: {flags.OUTPUT}")
    flags.source(parser)


def run(context: Context) -> None:
    args, spec = context.args, context.job.spec
    output, outer = Output(Location.of(args.output), context.session), _outer(args.outer, spec)
    output.refuse_unsafe()
    outer_column = [outer] if isinstance(outer, str) else []
    history, spine = context.read(Roles.of(spec, also_text=outer_column)), context.read_spine(*outer_column)
    parts: list[Any] = [history, spine] if spine else [history]
    with ExitStack() as held:
        with step("Checking the rows", always=True):
            frames = [part.frame(spec, *outer_column) for part in parts]
            if isinstance(history, LocalRows):
                summed, *encoded_apart = map(LocalFrame.demand, frames)
                nesting: Any = nest_in_process(summed, spec, outer, args.freeze, *encoded_apart)
                stamp = "".join(_compute_stamp(part, spec, outer, args.freeze) for part in parts)
            else:
                from outfold.spark.rates.nested_fits import compute_stamp, scan_and_nest
                from outfold.spark.scratch import workspace_for

                workspace = workspace_for(frames[0].sparkSession, context.job.broadcast_mb, context.job.scratch)
                held.enter_context(closing(workspace))
                nesting = scan_and_nest(frames[0], spec, outer, workspace, args.freeze, *frames[1:])
                stamp = "".join(compute_stamp(part, spec, outer, args.freeze) for part in frames)
        is_resumed = output.exists() and output.properties().get(_STAMP) == stamp
        finished = output.distinct("outer_fold") if is_resumed else set()
        # One pass for all the outer folds would be about 5% faster, but it spills gigabytes and cannot resume.
        for index in chosen_outer_folds(nesting.labels, args.only):
            label = nesting.labels[index]
            if label in finished:
                log(f"Outer fold {label}: already written")
                continue
            with step(f"Outer fold {label}", always=True):
                fold = nesting.fold(index)
                result = (fold.added, fold.rows) if isinstance(history, LocalRows) else (fold,)
                encoded = parts[-1].completed(frames[-1], *result)
                if finished:
                    output.append(encoded, partition=("outer_fold", label))
                else:
                    output.replace(encoded, {_STAMP: stamp}, ["outer_fold"])
            finished.add(label)
    say(f"Nested table: {output.location}")


def _compute_stamp(rows: LocalRows, spec: Spec, outer: Outer, freeze: bool) -> str:
    """Outer folds that were computed apart belong together only if they have the same stamp."""
    stamp = hashlib.sha256(repr([spec.model_dump_json(), outer, freeze, rows.columns]).encode())
    for batch in rows.batches():
        columns = local_fingerprint.plain_columns(LocalFrame.demand(batch), rows.columns, rows.columns)
        stamp.update(local_fingerprint.row_hashes([*columns.values()]).tobytes())
    return stamp.hexdigest()


def _outer(written: str, spec: Spec) -> Outer:
    if written.isascii() and written.isdigit():
        return int(written)
    return [cut.strip() for cut in written.split(",")] if spec.scheme.has_cut else written
