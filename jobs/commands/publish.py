"""Mirror the rate table's versions in a warehouse, with a view of the current one."""

from argparse import ArgumentParser

from outfold.core.progress import step
from outfold.jobs import flags, secret_scopes
from outfold.jobs.context import Context
from outfold.jobs.terminal import say
from outfold.storage.warehouses import check_url


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser, version=None)
    parser.add_argument(
        "--to",
        required=True,
        metavar="URL",
        help="postgresql://user@host/database, duckdb:///file.db, snowflake://user@account/database/schema or "
        "bigquery://project/dataset; secrets come from the environment",
    )
    parser.add_argument("--table", required=True, metavar="NAME", help="the table to create and keep up to date")
    parser.add_argument("--view", metavar="NAME", help="the view of the current version (default: NAME_current)")
    parser.add_argument("--force", action="store_true", help="replace what another rate table has published there")
    parser.add_argument(
        "--secret-scope",
        metavar="SCOPE",
        help="a Databricks secret scope whose keys, such as PGPASSWORD, stand for the warehouse's variables",
    )


def run(context: Context) -> None:
    args = context.args
    check_url(args.to)
    rates = context.rates(None)
    with secret_scopes.as_variables(args.secret_scope), step(f"Publishing to {args.to}"):
        loaded, removed, current, view = rates.publish(args.to, args.table, view=args.view, force=args.force)
    say(f"Table {args.table}: {len(loaded)} version(s) loaded, {len(removed)} removed")
    say(f"View {view}: version {current}")
