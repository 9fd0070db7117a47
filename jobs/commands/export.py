"""Export the rates: as a file for Lookup, as warehouse SQL or dbt models, or as time series feature tables."""

from argparse import ArgumentParser, Namespace

from outfold import OutfoldError, RateTable
from outfold.core.progress import step
from outfold.jobs import flags
from outfold.jobs.context import Context
from outfold.jobs.terminal import say
from outfold.jobs.writing import Output
from outfold.storage import files, row_files
from outfold.storage.location import Location


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser)
    parser.add_argument(
        "--output",
        help="the Parquet file for Lookup; with --feature-table, a file, a Delta table, or a folder or schema of them",
    )
    parser.add_argument("--sql", choices=RateTable.SQL_DIALECTS, help="print the view and the join in this dialect")
    parser.add_argument("--dbt", metavar="FOLDER", help="write them as dbt models, for every dialect or that of --sql")
    parser.add_argument(
        "--feature-table",
        nargs="?",
        const=True,
        metavar="FEATURE",
        help="write this feature's versions as a time series (default: those of every feature)",
    )
    query = parser.add_argument_group("the SQL")
    query.add_argument("--time", metavar="COLUMN", help="give each row the version that was live at this time")
    query.add_argument(
        "--rates-table", metavar="NAME", help="the rate table in the warehouse (default: --rates in Spark, else rates)"
    )
    query.add_argument("--input-table", metavar="NAME", default="input", help="the rows to encode (default: input)")
    query.add_argument(
        "--view", metavar="NAME", help="the view to create (default: current_rates, or with --time rates_timeline)"
    )
    query.add_argument(
        "--keep-case", action="store_true", help="for Snowflake: the input table and columns were named in quotes"
    )


def run(context: Context) -> None:
    args, location = context.args, context.job.location("rates")
    _refuse_mixed_modes(args)
    options = {"pinned": bool(args.version), "time": args.time, "keep_case": args.keep_case}
    if args.dbt:
        rates_table = args.rates_table or (location.sql if location.table else "rates")
        folder = context.rates(args.version).dbt(args.dbt, rates_table, args.input_table, dialect=args.sql, **options)
        say(f"dbt models: {folder}")
    elif args.sql:
        in_place = location.sql if location.table or args.sql in RateTable.SPARK_DIALECTS else "rates"
        names = args.rates_table or in_place, args.input_table, args.view
        statements = context.rates(args.version).sql(args.sql, *names, **options)
        print("".join(f"{statement};\n\n" for statement in statements), end="")
    elif args.feature_table:
        feature = None if args.feature_table is True else args.feature_table
        with step("Writing the feature tables", always=True):
            written = _write_feature_tables(location, feature, Output(Location.of(args.output), context.session))
        say("\n".join(f"Feature table: {table}" for table in written))
    else:
        rates = context.rates(args.version)
        with step("Exporting"):
            rates.export(args.output)
        say(f"Version {rates.version} is in {Location.of(args.output)}. Load it with outfold.Lookup.")


def _write_feature_tables(rates: Location, feature: str | None, output: Output) -> list[str]:
    if feature:
        output.refuse_unsafe()
    if not output.is_named_as_file:
        return RateTable.export_feature_table(output.session, rates, feature, output.location)
    if feature is None:
        raise OutfoldError(f"{output.location} is one file, and each feature needs one. Name a feature, or a folder.")
    draft = output.location.draft_beside()
    try:
        RateTable.export_feature_table(output.session, rates, feature, draft)
        output.replace(Output(draft, output.session).read(), {})
    finally:
        files.remove_folder(str(draft))
    return [str(output.location)]


def _refuse_mixed_modes(args: Namespace) -> None:
    is_query = bool(args.sql or args.dbt)
    if not is_query and not args.output:
        raise OutfoldError("there is nowhere to write. Pass --output, or --sql to print SQL.")
    if is_query and args.feature_table:
        raise OutfoldError("--feature-table writes tables, and --sql and --dbt write queries. Keep one.")
    if is_query and args.output:
        where = "--dbt names its own folder" if args.dbt else "--sql prints to standard output. Redirect it"
        raise OutfoldError(f"{where}, and drop --output.")
    if not args.feature_table and row_files.format_of(args.output) == "csv":
        raise OutfoldError(f"an export for Lookup is Parquet, and {args.output} is named as CSV. End it in .parquet.")
    if args.time and not is_query:
        raise OutfoldError("--time is for the SQL. Add --sql or --dbt.")
