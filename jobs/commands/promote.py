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
    parser.add_argument("--force", action="store_true", help="go ahead where a check takes this for a mistake")


def run(context: Context) -> None:
    location, version = context.job.location("rates"), context.args.version
    before = RateTable.promote(context.spark, location, version, force=context.args.force)
    say(f"Version {version} is current" + (", as it was." if before == version else f", in place of {before}."))
