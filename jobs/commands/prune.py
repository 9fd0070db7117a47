"""Remove old versions. The current one always stays."""

from argparse import ArgumentParser

from outfold import RateTable
from outfold.jobs import flags
from outfold.jobs.context import Context
from outfold.jobs.terminal import say


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser, version=None)
    parser.add_argument("--keep", type=int, required=True, metavar="COUNT", help="how many of the newest to keep")
    parser.add_argument(
        "--spare", action="append", default=[], metavar="VERSION", help="keep this one too; may be repeated"
    )


def run(context: Context) -> None:
    location, args = context.job.location("rates"), context.args
    removed = RateTable.prune(context.session, location, args.keep, args.spare)
    say(f"Removed {len(removed)} version(s)" + "".join(f"\n  {name}" for name in removed))
