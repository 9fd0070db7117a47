"""Make a new version from an earlier one and a batch of rows, without reading the history again."""

from argparse import ArgumentParser

from outfold import OutfoldError, update
from outfold.jobs import flags, summaries
from outfold.jobs.context import Context
from outfold.jobs.csv_types import Roles
from outfold.jobs.terminal import log, step


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    parser.add_argument(
        "--from", dest="base", metavar="VERSION", help="the version to add to (default: the current one)"
    )
    flags.new_version(parser)
    flags.source(parser, "the new batch")


def run(context: Context) -> None:
    args, job = context.args, context.job
    location, earlier = job.location("rates"), context.rates(args.base)
    if job.spec_keys and job.spec != earlier.spec:
        raise OutfoldError(
            f"the spec in {args.conf} is not that of version {earlier.version!r}. Run `outfold fit` to change it."
        )
    batch = context.read(Roles.of(earlier.spec), [location])
    with step(f"Adding the batch to version {earlier.version}"):
        rates = update(earlier, batch, as_of=args.as_of)
        saved = rates.save(location, args.version, overwrite=args.overwrite, promote=args.promote)
    if rates.batches == earlier.batches:
        log("No rows were added: the batch is empty, or that version already holds it.")
    summaries.features(rates)
    summaries.saved(saved, location)
