"""Export the rates: as a file for Lookup, as warehouse SQL, or as a time series feature table."""

from argparse import ArgumentParser

from outfold import OutfoldError, RateTable
from outfold.jobs import flags, writing
from outfold.jobs.context import Context
from outfold.jobs.terminal import say, step
from outfold.storage.location import Location


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser)
    parser.add_argument("--output", help="the Parquet file for Lookup; with --feature-table, a Delta table")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--sql", choices=RateTable.SQL_DIALECTS, help="print the view and the join in this dialect")
    kind.add_argument("--feature-table", metavar="FEATURE", help="write this feature's versions as a time series")
    names = parser.add_argument_group("names in the SQL")
    names.add_argument(
        "--rates-table", metavar="NAME", help="the rate table in the warehouse (default: --rates in Spark, else rates)"
    )
    names.add_argument("--input-table", metavar="NAME", default="input", help="the rows to encode (default: input)")
    names.add_argument(
        "--view", metavar="NAME", default="current_rates", help="the view to create (default: current_rates)"
    )


def run(context: Context) -> None:
    args, location = context.args, context.job.location("rates")
    if not args.sql and not args.output:
        raise OutfoldError("there is nowhere to write. Pass --output, or --sql to print SQL.")
    if args.sql and args.output:
        raise OutfoldError("--sql prints to standard output. Redirect it, and drop --output.")
    if args.sql:
        rates = context.rates(args.version)
        in_place = location.sql if location.table or args.sql in RateTable.SPARK_DIALECTS else "rates"
        statements = rates.sql(
            args.sql, args.rates_table or in_place, args.input_table, args.view, pinned=bool(args.version)
        )
        print("".join(f"{statement};\n\n" for statement in statements), end="")
        return
    output = Location.of(args.output)
    if args.feature_table:
        writing.refuse_unsafe(context.spark, output)
        with step("Writing the feature table"):
            RateTable.export_feature_table(context.spark, location, args.feature_table, output)
        say(f"Feature table: {output}")
        return
    rates = context.rates(args.version)
    with step("Exporting"):
        rates.export(args.output)
    say(f"Version {rates.version} is in {output}. Load it with outfold.Lookup.")
