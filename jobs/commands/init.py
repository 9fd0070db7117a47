"""Look at a raw table, and write a job file for it that `fit` runs as it is."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from itertools import chain, repeat
from pathlib import PurePosixPath

from outfold import OutfoldError, tune
from outfold.core.local_frames import AnyFrame
from outfold.core.progress import log, step
from outfold.jobs import flags
from outfold.jobs.context import Context
from outfold.jobs.job_text import job_text
from outfold.jobs.preview import Preview
from outfold.jobs.terminal import say
from outfold.spec import Spec
from outfold.spec.plan import Plan
from outfold.spec.summaries import as_written
from outfold.storage import files
from outfold.suggesting.proposal import Choice, Proposal
from outfold.suggesting.samples import draw


def add(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="FILE", help=f"the rows, as CSV, Parquet or Delta: {flags.LOCATION}")
    parser.add_argument("--target", required=True, metavar="COLUMN", help="the label")
    parser.add_argument("--output", default="job.yml", metavar="FILE", help="the job file to write (default: job.yml)")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.add_argument("--task", choices=["binary", "regression", "multiclass"], help="(default: by the labels)")
    parser.add_argument("--id", metavar="COLUMN", help="what identifies a row (default: it is looked for)")
    parser.add_argument("--search", action="store_true", help="add the features that `outfold tune --search` finds")
    group = parser.add_argument_group("for rows in time, the scheme as_of")
    group.add_argument("--time", metavar="COLUMN", help="when each row happened (default: it is looked for)")
    group.add_argument("--delay", metavar="7d", help="how long after its row a label is known")
    group.add_argument("--refresh", metavar="1d", help="how often the served rates are rebuilt; 0s for every event")
    group.add_argument("--no-later-rows", action="store_true", help="the model will not score later rows, so use folds")
    flags.file_format(parser.add_argument_group("input"))


def run(context: Context) -> None:
    args = context.args
    if not args.output.lower().endswith((".yml", ".yaml")):
        raise OutfoldError(f"--output is {args.output}, and a job file is YAML. Give it a name that ends in .yml.")
    if files.is_file(args.output) and not args.overwrite:
        raise OutfoldError(f"{args.output} exists. Name another file with --output, or pass --overwrite.")

    with step(f"Sampling {args.input}"):
        preview = Preview.read(context, args.target)
        # A job matches a column's name in any letter case.
        spelt = {name.lower(): name for name in preview.rows.schema.names}
        target, id, time = (name and spelt.get(name.lower(), name) for name in (args.target, args.id, args.time))
        sample = draw(preview.rows, target, id)
        proposal = Proposal(sample, target, args.task, id, time, args.delay, args.refresh, not args.no_later_rows)

    spec = proposal.spec
    places = _places(args, context.job.format or preview.format, preview.is_table, spec, spelt)
    csv = preview.options(Plan.of(spec).level_columns, [*spec.id, *filter(None, [spec.scheme.fold_rule.group])])
    if args.search:
        _add_what_the_search_finds(proposal, preview.rows)
    heading = f"Written by `outfold init` from {len(sample[target].values):,} of the {sample[target].rows:,} rows."
    text = job_text(heading, places, csv, proposal)
    files.write_text(args.output, text)
    say(text)
    log(f"Wrote {args.output}. Read it, and then run: outfold fit {shlex.quote(args.output)}")


def _add_what_the_search_finds(proposal: Proposal, rows: AnyFrame) -> None:
    unused = [name for name, role in proposal.roles.items() if role.use == "left out"]
    report = tune(rows, proposal.spec, search=True, ignore=unused)
    log(report.verdict)
    reasons = chain([reason for _, reason in proposal.features], repeat("The search found it."))
    features = (report.spec or proposal.spec).features
    proposal.features = [*map(Choice, map(as_written, features), reasons)]
    for name in Plan.of(proposal.spec).level_columns:
        proposal.roles.pop(name, None)


def _places(
    args: Namespace, format: str | None, is_table: bool, spec: Spec, taken: Collection[str]
) -> dict[str, Choice]:
    """The keys that are no part of the spec."""
    folder = f"out/{PurePosixPath(args.output).stem}"
    places = {"input": Choice(args.input)}
    if format:
        places["format"] = Choice(format)
    places["train"] = Choice(f"{folder}/train" + ("" if is_table else ".parquet"), "The rows with their encodings.")
    places["rates"] = Choice(f"{folder}/rates", "The versions of the rates, to serve new rows from.")
    if args.no_later_rows:
        places["later_rows"] = Choice(False, "The model will not score later rows, so the audit does not try them.")
    if spec.id:
        return places
    if not is_table:
        name = "row"
        while name in taken:
            name += "_number"
        places["row_numbers"] = Choice(name, "No column identifies a row, so this one is added as the id.")
    elif not (spec.scheme.sequence or spec.scheme.fold_rule.group):
        raise OutfoldError(f"no column of {args.input} is named like an id and never repeats. Name one with --id.")
    return places
