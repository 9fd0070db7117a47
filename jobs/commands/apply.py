"""Encode new rows with a version of the rates, and report how many fell back to a parent or the prior."""

from argparse import ArgumentParser

from outfold import OutfoldError
from outfold.core.progress import step
from outfold.jobs import flags, summaries, writing
from outfold.jobs.context import Context
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import say
from outfold.serving.training_rows import TOO_OLD, OldRows
from outfold.storage.location import Location


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser)
    parser.add_argument("--output", required=True, help=f"where to write: {flags.OUTPUT}")
    parser.add_argument(
        "--max-unseen",
        type=flags.share,
        metavar="SHARE",
        help="fail before writing if, for any feature, more than this share of rows has an unseen level",
    )
    parser.add_argument(
        "--allow-leakage",
        action="store_true",
        help="encode labelled training rows too, although each one's encoding holds its own label",
    )
    flags.source(parser, "the rows to encode")


def run(context: Context) -> None:
    args, job = context.args, context.job
    rates, output = context.rates(args.version), writing.Output(Location.of(args.output), context.session)
    output.refuse_unsafe()
    rows = context.read(Roles.of(rates.spec).in_serving())
    if not rows.count:
        raise OutfoldError("the input has no rows. Check its location.")
    with step("Looking the rates up"):
        frame = rows.frame(rates.spec)
        encoded = rates.apply(frame, broadcast_mb=job.broadcast_mb, allow_leakage=args.allow_leakage)
        coverage = rates.coverage(frame, broadcast_mb=job.broadcast_mb)
    summaries.features(rates, coverage)
    for feature, shares in coverage.items():
        unseen = shares.parent + shares.prior
        if args.max_unseen is not None and unseen > args.max_unseen:
            raise OutfoldError(
                f"{unseen:.1%} of the rows have an unseen {feature!r}, above --max-unseen {args.max_unseen}. "
                "Nothing was written. Check whether the column's format has changed upstream."
            )
    try:
        with step("Writing the encoded table", always=True):
            output.replace(rows.completed(frame, encoded), writing.lineage(job.location("rates"), str(rates.version)))
    except Exception as error:  # Spark meets a row that is too old only as it writes
        old_rows = OldRows.of(rates.header.plan, rates.header.cut)
        if old_rows and TOO_OLD in str(error):
            raise OutfoldError(old_rows.refusal) from None
        raise
    say(f"Encoded table: {output.location}, with version {rates.version}")
