"""Look at a raw table, and write a job file for it that `fit` runs as it is."""

import random
import re
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import PurePosixPath

from outfold import OutfoldError
from outfold.core.progress import log, step
from outfold.jobs import flags
from outfold.jobs.context import Context
from outfold.jobs.job import Job
from outfold.jobs.job_text import job_text
from outfold.jobs.readers.preview import Preview
from outfold.jobs.terminal import say
from outfold.spec.plan import Plan
from outfold.storage import files, patterns, row_files
from outfold.suggesting import samples
from outfold.suggesting.proposal import Choice, Known, Proposal, propose


def add(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="FILE", help=f"the rows, as CSV, Parquet or Delta: {flags.LOCATION}")
    parser.add_argument("--target", required=True, metavar="COLUMN", help="the label")
    parser.add_argument("--output", default="job.yml", metavar="FILE", help="the job file to write (default: job.yml)")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.add_argument("--task", choices=["binary", "regression", "multiclass"], help="(default: by the labels)")
    parser.add_argument("--id", metavar="COLUMN", help="what identifies a row (default: it is looked for)")
    group = parser.add_argument_group("for rows in time, the scheme as_of")
    group.add_argument("--time", metavar="COLUMN", help="when each row happened (default: it is looked for)")
    group.add_argument("--delay", metavar="7d", help="how long after its row a label is known")
    group.add_argument("--refresh", metavar="1d", help="how often the served rates are rebuilt; 0s for every event")
    flags.file_format(parser.add_argument_group("input"))


def run(context: Context) -> None:
    args, job = context.args, context.job
    _refuse_unsafe(args.output, args.overwrite)
    with step(f"Sampling {args.input}"):
        preview = Preview.read(context, args.target)
        sample = samples.draw_from_frame(preview.rows, args.target, args.id)
    names = sample.table.column_names
    spelt = {name.lower(): name for name in names}
    target, id_column, time = (name and spelt.get(name.lower(), name) for name in (args.target, args.id, args.time))
    proposal = propose(sample, target, Known(args.task, id_column, time, args.delay, args.refresh))

    places = _places(args, job, proposal, names)
    csv = {}
    if preview:
        spec = proposal.spec
        keys = [*spec.id, *filter(None, [spec.scheme.fold_rule.group])]
        csv = preview.options(Plan.of(spec).level_columns, keys)
    drawn_from = "all" if len(sample.table) == sample.rows else f"a sample of {len(sample.table):,} out of"
    text = job_text(f"Written by `outfold init` from {drawn_from} {sample.rows:,} rows.", places, csv, proposal)
    files.write_text(args.output, text)
    say(text)
    log(f"Wrote {args.output}. Read it, and then run: outfold fit {shlex.quote(args.output)}")


def _refuse_unsafe(output: str, overwrite: bool) -> None:
    if not output.lower().endswith((".yml", ".yaml")):
        raise OutfoldError(f"--output is {output}, and a job file is YAML. Give it a name that ends in .yml.")
    if files.is_file(output) and not overwrite:
        raise OutfoldError(f"{output} exists. Name another file with --output, or pass --overwrite.")


def _is_file(source: str) -> bool:
    return not source.startswith("table:") and files.is_file(source)


def _find_csv_files(source: str, given_format: str | None) -> list[str]:
    """None unless the input is CSV. They are shuffled, since only so many rows are read."""
    if source.startswith("table:") or given_format in ("parquet", "delta"):
        return []
    if _is_file(source):
        is_parquet = files.read_bytes(source, 4) == b"PAR1"
        return [] if is_parquet and not given_format else [source]
    places = [source] if files.is_folder(source) else patterns.expand(source)
    if not places:
        raise OutfoldError(f"input {source} does not exist. Check the path.")
    paths = []
    for place in places:
        paths += [f"{place}/{file.name}".rstrip("/") for file in files.list_files(place)]
    if any(row_files.format_of(path) == "parquet" for path in paths):
        return []
    paths = [path for path in paths if row_files.format_of(path) and not re.search(r"(?i)/([._]|readme)[^/]*$", path)]
    return random.Random(0).sample(paths, len(paths))


def _places(args: Namespace, job: Job, proposal: Proposal, columns: list[str]) -> dict[str, Choice]:
    source = args.input
    is_table = source.startswith("table:") or files.is_folder(f"{source}/_delta_log")
    folder = f"out/{PurePosixPath(args.output).stem}"
    places = {"input": Choice(source, "")}
    if job.format:
        places["format"] = Choice(job.format, "")
    elif _is_file(source) and not row_files.format_of(source):
        places["format"] = Choice("csv" if _find_csv_files(source, None) else "parquet", "Its name does not say.")
    places["train"] = Choice(f"{folder}/train" + ("" if is_table else ".parquet"), "The rows with their encodings.")
    places["rates"] = Choice(f"{folder}/rates", "The versions of the rates, to serve new rows from.")
    if "id" in proposal.settings:
        return places
    if not is_table:
        name = "row"
        while name in {column.lower() for column in columns}:
            name += "_number"
        places["row_numbers"] = Choice(name, "No column identifies a row, so this one is added as the id.")
    elif not (proposal.spec.scheme.sequence or proposal.spec.scheme.fold_rule.group):
        raise OutfoldError(f"no column of {source} is named like an id and never repeats. Name one with --id.")
    return places
