"""Write the leak-free training table, and a version of the rate table."""

from argparse import ArgumentParser
from typing import Any

from outfold import OutfoldError, fit
from outfold.core.progress import step
from outfold.jobs import flags, summaries, writing
from outfold.jobs.context import Context
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import say
from outfold.jobs.writing import Output


def add(parser: ArgumentParser) -> None:
    flags.conf(parser)
    parser.add_argument("--train", help=f"where to write the training table: {flags.OUTPUT}")
    flags.new_version(parser)
    flags.overwrite(parser)
    parser.add_argument("--explain", action="store_true", help="print the strategy and its memory, and write nothing")
    flags.source(parser)


def run(context: Context) -> None:
    args, job, spec = context.args, context.job, context.job.spec
    train = None if args.explain else check_outputs(context)
    roles = Roles.of(spec)
    history, spine = context.read(roles), context.read_spine()
    with step("Checking the rows and gathering statistics", always=True):
        frame = history.frame(spec)
        rows: Any = spine and spine.frame(spec)
        fitted = fit(frame, spec, rows=rows, as_of=args.as_of, broadcast_mb=job.broadcast_mb, scratch=job.scratch)
    with fitted:
        if args.explain:
            say(fitted.explain())
            return
        location = job.location("rates")

        def write_training_table(version: str) -> None:
            if train:
                encoded = spine.completed(rows, fitted.train) if spine else history.completed(frame, fitted.train)
                train.replace(encoded, writing.lineage(location, version))

        with step("Writing the tables", always=True):
            rates = roles.noted_in(fitted.rates)
            version, is_current = rates.save(
                location,
                args.version,
                overwrite=args.overwrite,
                promote=args.promote or (None if train else False),
                force=args.force,
                backfill=args.backfill,
                alongside=write_training_table,
            )
    summaries.features(rates)
    summaries.trained(train)
    summaries.saved(version, is_current, location)


def check_outputs(context: Context) -> Output | None:
    """The training table, if both outputs are safe to write. It is the current version's, so a backfill has none."""
    args, job = context.args, context.job
    job.spec.scheme.parse_cut(args.as_of)  # which refuses before Spark takes its time to start
    rates = Output(job.location("rates"), context.session)
    # A Delta folder of such a name would show a Parquet reader every row that it has ever held.
    if rates.table.commit() is None and rates.is_named_as_file:
        raise OutfoldError(
            f"a rate table is a Delta table, and {rates.location} is named as a file. Drop the ending. "
            "`outfold export --output` writes a version as one file."
        )
    if args.backfill and not args.promote:
        return None
    train = Output(job.location("train"), context.session)
    train.refuse_unsafe()
    return train
