"""Compare a batch of traffic with a version of the rates, against the job file's `monitor` thresholds."""

from argparse import ArgumentParser
from datetime import datetime, timezone

import pyarrow as pa

from outfold import monitor
from outfold.core import instants
from outfold.engine.differences import from_arrow
from outfold.jobs import flags, summaries, writing
from outfold.jobs.context import Context
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import step
from outfold.storage.properties import read_properties

HISTORY = pa.schema(
    {
        "checked_at": pa.timestamp("us", "UTC"),
        "as_of": pa.timestamp("us", "UTC"),
        "input": pa.string(),
        "version": pa.string(),
        "feature": pa.string(),
        "measure": pa.string(),
        "value": pa.float64(),
        "limit": pa.float64(),
        "passed": pa.bool_(),
    }
)


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser)
    parser.add_argument("--train", help="the training table, whose version the rates must be")
    parser.add_argument("--history", help=f"a Delta table to append the results to: {flags.LOCATION}")
    parser.add_argument(
        "--as-of", type=flags.instant, metavar="TIME", help="when the batch was served, for the table's age"
    )
    flags.report(parser)
    flags.source(parser, "the batch")


def run(context: Context) -> None:
    args, job = context.args, context.job
    history = [job.location("history")] if job.history else []
    rates = context.rates(args.version)
    batch, spark = context.read(Roles.of_rates(rates)), context.spark
    built_with = read_properties(spark, job.location("train")).get(writing.RATES_VERSION) if job.train else None
    with step("Monitoring"):
        report = monitor(batch, rates, job.monitor, trained_with=built_with, as_of=args.as_of, scratch=job.scratch)
    run = {
        "checked_at": datetime.now(timezone.utc),
        "as_of": instants.utc(instants.micros(args.as_of)) if args.as_of else None,
        "input": str(job.location("input")),
        "version": rates.version,
    }
    for table in history:
        results = pa.Table.from_pylist([run | row for row in report.tables[0].records()], HISTORY)
        with step(f"Appending to {table}"):
            writing.append(from_arrow(spark, results).coalesce(1), table)
    summaries.report(report, args)
