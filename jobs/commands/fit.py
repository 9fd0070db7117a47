"""Write the leak-free training table, and a version of the rate table."""

from argparse import ArgumentParser

from outfold import fit
from outfold.core.version_names import check_name
from outfold.jobs import flags, in_process, summaries, writing
from outfold.jobs.context import Context
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import say, step
from outfold.spec.plan import Plan


def add(parser: ArgumentParser) -> None:
    flags.conf(parser)
    parser.add_argument("--train", help=f"where to write the training table: {flags.OUTPUT}")
    flags.new_version(parser)
    parser.add_argument("--explain", action="store_true", help="print the strategy and its memory, and write nothing")
    flags.source(parser)


def run(context: Context) -> None:
    args, job, spec = context.args, context.job, context.job.spec
    outputs = [] if args.explain else [job.location("train"), job.location("rates")]
    spec.scheme.parse_cut(args.as_of)  # these two are refused before Spark takes its time to start
    if args.version is not None:
        check_name(args.version)
    roles = Roles.of(spec)
    df = context.read(roles)
    if outputs:
        writing.refuse_unsafe(context.spark, outputs[0])
        writing.refuse_rates_as_file(context.spark, outputs[1])
    with step("Checking the rows and gathering statistics"):
        held = in_process.hold(df, spec, [*Plan.of(spec).markers])
        fitted = fit(
            df if held is None else held.table,
            spec,
            as_of=args.as_of,
            broadcast_mb=job.broadcast_mb,
            scratch=job.scratch,
        )
    with fitted:
        if args.explain:
            say(fitted.explain())
            return
        train, location = outputs

        def write_training_table(version: str) -> None:
            rows = fitted.train
            if held is not None:
                rows = held.with_columns(rows.drop_columns(held.table.column_names))
            writing.replace(rows, train, writing.lineage(location, version))

        with step("Writing the rate table and the training table"):
            rates = roles.noted_in(fitted.rates)
            version, is_current = rates.save(
                location,
                args.version,
                overwrite=args.overwrite,
                promote=args.promote or None,
                force=args.force,
                backfill=args.backfill,
                alongside=write_training_table,
            )
    summaries.features(rates)
    say(f"Training table: {train}")
    summaries.saved(version, is_current, location)
