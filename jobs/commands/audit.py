"""Check a training table: recompute it, search its other columns for known kinds of leak, and size the leak."""

from argparse import ArgumentParser

from outfold import OutfoldError, audit, audit_served
from outfold.core.progress import step
from outfold.jobs import flags, summaries, writing
from outfold.jobs.context import Context
from outfold.jobs.roles import Roles
from outfold.storage.location import Location


def add(parser: ArgumentParser) -> None:
    flags.conf(parser)
    parser.add_argument("--train", help=f"the training table: {flags.LOCATION}")
    flags.rates(parser, "the version to check (default: the one that the training table was built with)")
    parser.add_argument(
        "--as-of", type=flags.instant, metavar="TIME", help="the cut, where there are no rates to tell it"
    )
    levels = parser.add_mutually_exclusive_group()
    levels.add_argument(
        "--sample",
        type=int,
        default=2_000,
        metavar="LEVELS",
        help="how many of each feature to recompute (default: 2000)",
    )
    levels.add_argument("--all-levels", action="store_true", help="recompute every row")
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column that no model is given, beside the job file's `audit_ignore`; may be repeated",
    )
    parser.add_argument(
        "--batch",
        action="append",
        default=[],
        metavar="LOCATION",
        help="a batch that `update` added to the version, oldest first; may be repeated",
    )
    served = parser.add_argument_group("values that were served, in place of a training table")
    served.add_argument("--served", metavar="LOG", help=f"each row's id and its encoded columns: {flags.LOCATION}")
    served.add_argument("--input", action="append", help="the history to recompute them from; may be repeated")
    served.add_argument(
        "--tolerance", type=float, default=1e-6, help="by how much a value may differ (default: 0.000001)"
    )
    flags.report(parser)


def run(context: Context) -> None:
    args, job = context.args, context.job
    if args.served:
        _audit_served(context)
        return
    if args.input:
        raise OutfoldError("--input is the history for --served. Add that, or name a training table with --train.")
    train = writing.Output(job.location("train"), context.session)
    if not train.exists():
        raise OutfoldError(f"there is no training table at {train.location}. Check the location, or fit first.")
    built_with = train.properties().get(writing.VERSION)
    rates = context.rates(args.version or built_with) if job.rates else None
    roles = Roles.of_rates(rates) if rates else Roles.of(job.spec)
    batches = [context.read(roles, Location.of(batch)).frame(job.spec) for batch in args.batch]
    with step(f"Auditing {train.location}", always=True):
        report = audit(
            train.read().frame(),
            job.spec,
            rates,
            history=context.read(Roles.of(job.spec)).frame(job.spec) if job.rows else None,
            as_of=args.as_of,
            sample=None if args.all_levels else args.sample,
            ignore=[*job.audit_ignore, *args.ignore],
            batches=batches,
            later_rows=job.later_rows,
            scratch=job.scratch,
        )
    summaries.report(report, args)


def _audit_served(context: Context) -> None:
    args, job = context.args, context.job
    rates = context.rates(args.version) if job.rates else None
    history = context.read(Roles.of(job.spec)).frame(job.spec)
    log = context.read(Roles(keys=job.spec.id), Location.of(args.served)).frame()
    with step(f"Recomputing {args.served}"):
        report = audit_served(log, history, job.spec, rates, tolerance=args.tolerance, scratch=job.scratch)
    summaries.report(report, args)
