"""Make a new version from an earlier one and a batch of rows, without reading the history again."""

from argparse import ArgumentParser
from contextlib import ExitStack

from outfold import OutfoldError, update
from outfold.core.changing_rows import CHANGE_TYPE, COMMIT
from outfold.core.progress import log, step
from outfold.jobs import flags, summaries
from outfold.jobs.context import Context
from outfold.jobs.readers import stacking
from outfold.jobs.reading import Rows
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import say


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    parser.add_argument(
        "--from", dest="base", metavar="VERSION", help="the version to add to (default: the current one)"
    )
    flags.new_version(parser)
    flags.overwrite(parser)
    parser.add_argument("--allow-gaps", action="store_true", help="pass over days that have no rows")
    flags.source(parser, "new rows, or a feed of late labels")


def run(context: Context) -> None:
    args, job = context.args, context.job
    location, earlier = job.location("rates"), context.rates(args.base)
    if job.spec_keys and job.spec != earlier.spec:
        raise OutfoldError(
            f"the spec in {args.conf} is not that of version {earlier.version!r}. Run `outfold fit` to change it."
        )
    roles = Roles.of_rates(earlier)
    batches = _read_batches(context, roles)
    with ExitStack() as workspaces:
        rates, changes = earlier, []
        with step(f"Adding the batch to version {earlier.version}", always=True):
            for batch in batches:
                frame = batch.frame(earlier.spec, CHANGE_TYPE, COMMIT)
                rates = update(
                    rates, frame, as_of=args.as_of, force=args.force, allow_gaps=args.allow_gaps, scratch=job.scratch
                )
                workspaces.enter_context(rates)
                changes.append((*rates.changes, rates.changes.deleted) if rates.changes else (0, 0, 0, 0))
        workspaces.enter_context(step("Writing the rate table"))
        version, is_current = roles.noted_in(rates).save(
            location,
            args.version,
            overwrite=args.overwrite,
            promote=args.promote,
            force=args.force,
            backfill=args.backfill,
        )
    if rates.batches == earlier.batches:
        log("No rows were added: the batch is empty, or that version already holds it.")
    summaries.features(rates)
    added, replaced, expired, deleted = map(sum, zip(*changes, strict=True))
    say(f"Base version: {earlier.version}")
    say(
        f"Rows: {added:,} added, {replaced:,} replaced, {expired:,} expired"
        + (f", {deleted:,} deleted" if deleted else "")
    )
    summaries.saved(version, is_current, location)


def _read_batches(context: Context, roles: Roles) -> list[Rows]:
    """All the new rows as one batch, and then each feed, which may hold labels for those very rows."""
    rows, feeds = {}, []
    for source in context.job.inputs:
        part = context.read_part(roles, source)
        if roles.are_only_labels(part.columns):
            feeds.append(part)
        else:
            rows[str(source)] = part
    return [stacking.stack(rows, roles), *feeds] if rows else feeds
