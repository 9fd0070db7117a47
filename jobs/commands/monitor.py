"""Compare a batch of traffic with a version of the rates, against the job file's `monitor` thresholds."""

from argparse import ArgumentParser
from datetime import datetime, timezone

import pyarrow as pa

from outfold import OutfoldError, RateTable, monitor
from outfold.core import instants
from outfold.core.progress import log
from outfold.jobs import flags, reading, summaries, writing
from outfold.jobs.context import Context
from outfold.jobs.readers.local_rows import LocalRows
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import say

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
    parser.add_argument("--history", help=f"where to append the results: {flags.OUTPUT}")
    parser.add_argument(
        "--as-of",
        type=flags.instant,
        metavar="TIME",
        help="when the batch was taken, for the age of the rates and of its labels",
    )
    parser.add_argument(
        "--served",
        action="store_true",
        help="use the version that served a batch which ends at --as-of, even if a later one is current by now",
    )
    flags.report(parser)
    flags.source(parser, "the batch")


def run(context: Context) -> None:
    args, job = context.args, context.job
    version = _find_serving_version(context) if args.served else args.version
    if args.served and version is None:
        say(f"No version has a cut before {args.as_of}, so none served this batch, and there is nothing to check.")
        return
    rates = context.rates(version)
    batch = context.read(Roles.of_rates(rates)).frame(rates.spec)
    built_with = _read_trained_version(context)
    report = monitor(batch, rates, job.monitor, trained_with=built_with, as_of=args.as_of)
    if job.history:
        run = {
            "checked_at": datetime.now(timezone.utc),
            "as_of": instants.utc(instants.micros(args.as_of)) if args.as_of else None,
            "input": ", ".join(map(str, job.inputs)),
            "version": rates.version,
        }
        results = pa.Table.from_pylist([run | row for row in report.tables[0].records()], HISTORY)
        history = writing.Output(job.location("history"), context.session)
        history.refuse_unsafe()
        history.append(reading.reader_of(context.session).adopt(LocalRows.of(results)))
    summaries.report(report, args)


def _find_serving_version(context: Context) -> str | None:
    """The current version, unless it stands at the batch's end or later: then the last before it that went live."""
    args = context.args
    if args.version or not args.as_of:
        raise OutfoldError("--served finds the version by the time in --as-of. Pass that, and no --version.")
    end = instants.utc(instants.micros(args.as_of))
    location = context.job.location("rates")
    timeline, earlier = RateTable.timeline(context.session, location), []
    for index, version in enumerate(RateTable.versions(context.session, location)):
        cut = version.cut or version.fitted_at
        if cut < end and version.name in timeline:
            earlier.append((version.current, cut, index, version.name))
    return max(earlier)[-1] if earlier else None


def _read_trained_version(context: Context) -> str | None:
    """Empty if the training table names none. None if there is no table to compare with."""
    args, job = context.args, context.job
    if not job.train or (args.served and not args.train):  # the job's own table may be newer than the batch
        return None
    train = writing.Output(job.location("train"), context.session)
    if train.exists():
        return train.properties().get(writing.VERSION, "")
    if args.train:
        raise OutfoldError(f"there is no training table at {train.location}. Check the location, or fit first.")
    log(f"There is no training table at {train.location}, so the version is not checked.")
    return None
