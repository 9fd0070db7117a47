"""Remove levels from every version, with the crosses and children that hold them."""

from argparse import ArgumentParser

from outfold import RateTable
from outfold.jobs import flags
from outfold.jobs.context import Context
from outfold.jobs.terminal import say

_WHAT_REMAINS = """\
Delta keeps the old files until you VACUUM the table. Exported files and training tables are not changed.
If the table has files from before it had the property delta.dataSkippingNumIndexedCols, its log may hold a value
until those commits expire, by default after 30 days."""


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser, version=None)
    parser.add_argument("--column", required=True, help="the input column that the levels come from")
    parser.add_argument("--level", action="append", required=True, help="a value to remove; may be repeated")


def run(context: Context) -> None:
    location, args = context.job.location("rates"), context.args
    removed = RateTable.forget(context.session, location, {args.column: args.level})
    say(f"Removed {removed:,} row(s) from {location}.")
    if removed:
        say(_WHAT_REMAINS)
