"""Make a version current. To roll back, promote the earlier one."""

from argparse import ArgumentParser

from outfold import RateTable
from outfold.jobs import flags
from outfold.jobs.context import Context
from outfold.jobs.terminal import say


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser, version=None)
    parser.add_argument("--version", required=True, help="the version to serve")
    flags.backfill(parser)
    parser.add_argument("--force", action="store_true", help="go ahead where a check takes this for a mistake")


def run(context: Context) -> None:
    args, location = context.args, context.job.location("rates")
    before = RateTable.promote(context.session, location, args.version, force=args.force, backfill=args.backfill)
    if before == args.version:
        say(f"Version {args.version} is current, as it was.")
    elif args.backfill:
        say(f"Version {args.version} is on the timeline, and {before} stays current.")
    else:
        say(f"Version {args.version} is current, in place of {before}.")
