"""List the versions of a rate table, show the evidence behind a level, or compare two versions."""

from argparse import ArgumentParser

import narwhals.stable.v2 as nw

from outfold import OutfoldError, RateTable
from outfold.core.errors import listed
from outfold.jobs import flags, summaries
from outfold.jobs.context import Context
from outfold.jobs.terminal import say, table

_COMMONEST = 20


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser)
    parser.add_argument("--compare", metavar="VERSION", help="show what has changed since this version")
    parser.add_argument("--feature", help="show this feature's commonest levels")
    parser.add_argument(
        "--level", action="append", help="show this level instead; repeat it for each column of a cross, parents first"
    )


def run(context: Context) -> None:
    args = context.args
    if args.level and not args.feature:
        raise OutfoldError("--level needs to know its feature. Add --feature.")
    if args.compare and args.feature:
        raise OutfoldError("--compare shows every feature. Drop --feature.")
    rates = context.rates(args.version)
    if args.compare:
        _show_changes(context.rates(args.compare), rates)
        return
    if args.feature:
        names = [aggregate.name for aggregate in rates.header.plan.of_feature(args.feature)] or [args.feature]
        for name in names:
            if len(names) > 1:
                say(f"\n{name}")
            _show_evidence(rates, name, args.level)
        return
    rows, location = [], context.job.location("rates")
    timeline = RateTable.timeline(context.session, location)
    for version in RateTable.versions(context.session, location):
        standing = "current" if version.current else "on the timeline" if version.name in timeline else ""
        rows.append([standing, version.name, version.fitted_at, version.cut, version.levels])
    table(["", "version", "fitted at", "cut", "levels"], rows)
    targets = ", ".join(f"{source.task} target {source.target!r}" for source in rates.header.plan.targets)
    say(f"\nVersion {rates.version}: {targets}, scheme {rates.spec.scheme.kind}")
    summaries.features(rates)


def _show_changes(earlier: RateTable, rates: RateTable) -> None:
    features, moves = rates.compare(earlier)
    moved = "The largest moves, weighted by their share of the rows:" if len(moves) else "No rate has moved."
    for title, frame in {f"From {earlier.version} to {rates.version}:": features, f"\n{moved}": moves}.items():
        say(title)
        if len(frame):
            cells = frame.astype(object).where(frame.notna(), None)
            table([name.replace("_", " ") for name in frame], cells.to_numpy().tolist())


def _show_evidence(rates: RateTable, name: str, level: list[str] | None) -> None:
    evidence = nw.from_native(rates.evidence(name, level)).lazy()  # of either engine
    evidence = evidence.sort("depth", "n", "level", "class", descending=[False, True, False, False])
    if level is None:
        evidence = evidence.filter(nw.col("depth") == 0).head(_COMMONEST)
    rows = evidence.collect("pyarrow").rows(named=True)
    if level and not any(row["depth"] == 0 for row in rows):
        say(f"{listed(level)} is unseen, and gets {'its parent' if rows else 'the prior'}.")
    if not rows:
        return
    aggregate = rates.header.plan.aggregates[name]
    has_parent = bool(aggregate.feature.parent)
    columns = ["level", "depth", "parent"] if has_parent else ["level"]
    if aggregate.source.task == "multiclass":
        columns.append("class")
    columns += ["rows", "n", "sum", "shrinks_to", "m", "te"]
    headings = {"shrinks_to": "shrinks to" if has_parent or aggregate.longer else "prior"}
    table([headings.get(column, column) for column in columns], [[row[column] for column in columns] for row in rows])
