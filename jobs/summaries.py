"""What several commands say about a version, a batch or a report."""

from argparse import Namespace
from collections.abc import Mapping
from shlex import quote

from outfold import OutfoldError, RateTable, Report
from outfold.jobs.terminal import say, table
from outfold.jobs.writing import Output
from outfold.storage.location import Location


def features(rates: RateTable, coverage: Mapping[str, tuple[float, float, float]] | None = None) -> None:
    shares = ["own level", "parent", "prior"] if coverage else []
    rows = []
    for name, levels in rates.level_counts.items():
        percentages = [f"{share:7.2%}" for share in coverage[name]] if coverage else []
        rows.append([name, levels, rates.m[name], *percentages])
    table(["feature", "levels", "m", *shares], rows)


def trained(train: Output | None) -> None:
    say(f"Training table: {train.location}" if train else "A backfill leaves the training table as it is.")


def saved(version: str, is_current: bool, location: Location) -> None:
    say(f"Rate table: {location}, version {version}")
    if is_current:
        say("That version is current.")
    else:
        promote = f"outfold promote --rates {quote(str(location))} --version={quote(version)}"
        say(f"That version is not current. To serve it, run: {promote}")


def report(outcome: Report, args: Namespace) -> None:
    """Print it, write it where the flags ask, and fail if a check did."""
    say(outcome.title)
    for section in outcome.tables:
        if section.rows:
            say(f"\n{section.title}")
            table(section.columns, section.rows)
    say("")
    for check in outcome.checks:
        say(str(check))
    if args.json:
        outcome.write_json(args.json)
    if args.html:
        outcome.write_html(args.html)
    if not outcome.passed:
        raise OutfoldError(outcome.verdict)
    say(f"\n{outcome.verdict}")
