"""Follow a Delta table, and bring its new, changed and deleted rows to live rates in Redis."""

from argparse import ArgumentParser
from pathlib import PurePosixPath

from outfold import Live, OutfoldError, sessions
from outfold.core.progress import step
from outfold.jobs import flags
from outfold.jobs.context import Context
from outfold.jobs.terminal import say
from outfold.storage import tables
from outfold.storage.location import Location


def add(parser: ArgumentParser) -> None:
    flags.conf(parser)
    parser.add_argument("--input", help=f"the Delta table of events: {flags.LOCATION}")
    parser.add_argument("--to", required=True, metavar="URL", help="the server, such as redis://host:6379/0")
    parser.add_argument("--name", help="the live rates' name there (default: the job file's, less its ending)")
    parser.add_argument("--checkpoint", required=True, metavar="FOLDER", help="where Spark notes how far it has come")
    flags.rates(parser, "the version to load if the server lacks the rates (default: the current one)")
    parser.add_argument("--once", action="store_true", help="stop after the rows that are there now")


def run(context: Context) -> None:
    args, job = context.args, context.job
    if len(job.inputs) > 1:
        raise OutfoldError("a stream follows one table. Name it with --input, and run another stream for each other.")
    (source,), checkpoint = job.inputs, Location.of(args.checkpoint)
    for table in (source, *(Location.of(each) for each in (job.rates, job.train) if each)):
        if checkpoint.is_within(table) or table.is_within(checkpoint):
            raise OutfoldError(f"the checkpoint {checkpoint} overlaps the table {table}. Give it a folder of its own.")
    spark = context.session
    if isinstance(spark, sessions.Embedded):
        raise OutfoldError("the embedded engine cannot follow a stream. Use --engine spark, or `Live.observe`.")
    from outfold.spark import streaming

    events = tables.at(source, spark)
    if events.commit() is None:
        raise OutfoldError(f"there is no Delta table at {source}, and only one of those can be followed.")

    name = args.name or PurePosixPath(args.conf).stem
    live = _attach(context, name)
    has_feed = events.properties().get(streaming.FEED, "").lower() == "true"
    folder = f"{checkpoint}/feed" if has_feed else str(checkpoint)  # the commits before it was switched on have no feed
    query = live.follow(streaming.read_table(spark, source, has_feed), folder, once=args.once, replayable=True)
    say(f"Following {source} into the live rates {name!r}.")
    streaming.wait_for(query)


def _attach(context: Context, name: str) -> Live:
    args, job = context.args, context.job
    try:
        live = Live(args.to, name)
    except OutfoldError:
        if not job.rates:
            raise
        rates = context.rates(args.version)
        with step(f"Loading version {rates.version} into the server"):
            live = rates.live(args.to, name=name)
    if job.spec_keys and {*job.spec.id} != {*live.spec.id}:
        raise OutfoldError(f"the live rates {name!r} have another `id` than {args.conf}. Check --name.")
    return live
