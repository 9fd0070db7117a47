"""Bring the rates and the training table up to date with the input. Both are then what `fit` would write."""

from argparse import ArgumentParser, Namespace

from outfold import OutfoldError
from outfold.core import instants
from outfold.core.progress import log, step
from outfold.jobs import flags, summaries
from outfold.jobs.commands.fit import check_outputs
from outfold.jobs.context import Context
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import say
from outfold.storage import tables
from outfold.storage.tables import Frame, Properties
from outfold.syncing import Sync


def add(parser: ArgumentParser) -> None:
    flags.conf(parser)
    parser.add_argument("--train", help=f"the training table: {flags.OUTPUT}")
    flags.new_version(parser)
    parser.add_argument(
        "--from",
        dest="first",
        type=flags.instant,
        metavar="DATE",
        help="with --backfill, make a version for each day from this one to --as-of",
    )
    parser.add_argument("--refit", action="store_true", help="fit all the rows, even if the changes could be followed")
    flags.source(parser)


def run(context: Context) -> None:
    args, job, spec = context.args, context.job, context.job.spec
    cuts = _days(args) if args.first else [args.as_of]
    train, roles = check_outputs(context), Roles.of(spec)
    history, spine = context.read(roles), context.read_spine()
    frame, location = history.frame(spec), job.location("rates")
    spine_frame: Frame = spine and spine.frame(spec)

    def write_training_table(encoded: Frame, properties: Properties) -> None:
        if train:
            whole = spine.completed(spine_frame, encoded) if spine else history.completed(frame, encoded)
            train.replace(whole, properties)

    source, commit = history.pin or (None, None)
    for cut in cuts:
        with step(f"Syncing as of {cut}" if cut else "Syncing", always=True):
            synced = Sync(
                frame,
                spec,
                rates=tables.at(location, context.session),
                source=source,
                commit=commit,
                spine=spine_frame,
                train=train.table if train and not (train.is_named_as_file or spine) else None,
                write_train=write_training_table if train else None,
                noted=roles.noted_in,
                as_of=cut,
                version=args.version,
                promote=args.promote or None,
                force=args.force,
                backfill=args.backfill,
                refit=args.refit,
                broadcast_mb=job.broadcast_mb,
                scratch=job.scratch,
            ).run()
        log(f"Fitted all the rows, because {synced.refit}." if synced.refit else "Followed the input's changes.")
    summaries.features(synced.rates)
    changes = "; {:,} added, {:,} changed, {:,} deleted".format(*synced.changes) if synced.changes else ""
    say(f"Rows: {synced.rows:,}{changes}")
    summaries.trained(train)
    summaries.saved(synced.version, synced.current, location)


def _days(args: Namespace) -> list[str | None]:
    if not (args.backfill and args.as_of) or args.promote or args.version:
        raise OutfoldError(
            "--from makes past days' versions, each named after its day. Give it with --backfill and the last day in "
            "--as-of, and with neither --promote nor --version."
        )
    days = range(instants.micros(args.first), instants.micros(args.as_of) + 1, instants.DAY)
    if not days:
        raise OutfoldError(f"--from {args.first} is after --as-of {args.as_of}. Swap them.")
    return [*map(instants.iso, days)]
