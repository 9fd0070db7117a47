"""Leak-free target encoding, on one machine or on Spark."""

import logging
import re
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib import import_module

from outfold import OutfoldError, __version__
from outfold.core import machine
from outfold.core.progress import printable
from outfold.jobs import flags
from outfold.jobs.context import Context
from outfold.storage import azure, gcp
from outfold.storage.addresses import without_signatures

COMMANDS = (
    "init",
    "fit",
    "sync",
    "apply",
    "nested",
    "update",
    "show",
    "promote",
    "prune",
    "forget",
    "export",
    "publish",
    "stream",
    "audit",
    "tune",
    "monitor",
)
_SWITCHES = (
    "--promote",
    "--overwrite",
    "--force",
    "--allow-gaps",
    "--refit",
    "--no-later-rows",
    "--backfill",
    "--keep-case",
    "--explain",
    "--verbose",
    "--all-levels",
    "--once",
    "--freeze",
    "--allow-leakage",
)
_WITH_OR_WITHOUT_A_VALUE = ("--crosses", "--feature-table", "--served")
_WITH_WORKING_TABLES = ("fit", "sync", "nested", "update", "audit", "tune", "monitor")

# Spark's own words for a cause, and what to do about it.
_FIXES = {
    "OutOfMemoryError|Not enough memory to build": "Give Spark more memory, or lower --broadcast-mb.",
    "spark.driver.maxResultSize": "Raise spark.driver.maxResultSize, or lower --broadcast-mb.",
    r"TIMESTAMP\(NANOS": "Set spark.sql.legacy.parquet.nanosAsLong=true, or save the times in microseconds.",
    "DATA_SOURCE_NOT_FOUND|DELTA_CONFIGURE_SPARK_SESSION": "Start Spark with Delta's jars and its two settings.",
    "not a Parquet file|CANNOT_READ_FILE_FOOTER": "The file is damaged, or is not Parquet. Check it, and `format`.",
    "No FileSystem for scheme|Class org.apache.hadoop.fs.* not found": (
        "Spark has no connector for this store. Add its package with --spark spark.jars.packages=…"
    ),
    r"org\.apache\.hadoop\.fs\.s3a\.": "Check the bucket, the AWS_* variables, and that the store is running.",
    r"org\.apache\.hadoop\.fs\.azurebfs\.|MicrosoftAzure|fs\.azure\.account\.key": azure.CURE,
    r"com\.google\.cloud\.hadoop\.|Generic GCS": gcp.CURE,
    "MALFORMED_RECORD|Malformed records|TextParsingException": (
        "In a large CSV the header must be the first line, and each row needs all its fields. Correct the file."
    ),
    "CHARSET": "Save the file as UTF-8, or set spark.sql.legacy.javaCharsets=true.",
    "DATETIME_PATTERN|Illegal pattern": "Correct `csv.time_format`.",
}


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="outfold", description=__doc__, epilog="`outfold COMMAND --help` lists a command's flags."
    )
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)
    top.add_argument("--version", action="version", version=f"outfold {__version__}")
    for name in COMMANDS:
        module = import_module(f"outfold.jobs.commands.{name}")
        about = module.__doc__ or ""
        command = commands.add_parser(name, help=about.splitlines()[0], description=about, allow_abbrev=False)
        command.register("action", None, flags.OneValue)
        module.add(command)
        if name in _WITH_WORKING_TABLES:
            flags.scratch(command)
        flags.spark(command)
        command.set_defaults(run=module.run)
    return top


def run(argv: Sequence[str]) -> None:
    """Run one command. Any refusal or failed check is an OutfoldError."""
    args = parser().parse_args(argv)
    engine = {"OUTFOLD_ENGINE": args.engine} if args.engine else {}  # for the calls that choose one by themselves
    with machine.set_briefly(engine, override=True), closing(Context(args)) as context:
        args.run(context)


def main(argv: Sequence[str] | None = None) -> int:
    """For a shell and spark-submit: a failure is a few lines and a non-zero exit."""
    argv = sys.argv[1:] if argv is None else argv
    verbose = "--verbose" in argv
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(name).disabled = not verbose
    with suppress(AttributeError):  # a pipe on Windows, or the C locale, could not take every level
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    pythons_format, warnings.formatwarning = warnings.formatwarning, _plain_warning
    try:
        run(argv)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if verbose:
            raise
        said = str(error) if isinstance(error, OutfoldError) else _cause(error)
        print(f"outfold: {printable(said)}", file=sys.stderr)
        return 1
    finally:
        warnings.formatwarning = pythons_format
    return 0


def _plain_warning(message: Warning | str, *_where: object, **_line: object) -> str:
    """Without the file and the line of source that Python would show."""
    return f"Warning: {printable(str(message))}\n"


def task(argv: Sequence[str] | None = None) -> None:
    """For a Databricks wheel task, which takes any exit for a failure: this returns, or raises."""
    try:
        run(positional(sys.argv[1:] if argv is None else argv))
    except SystemExit as stopped:
        if stopped.code:
            raise OutfoldError("the task's parameters are wrong. The lines above say how.") from None


def positional(argv: Sequence[str]) -> list[str]:
    """A command line from a task's parameters, which all come as `--name=value`. An empty value is no flag."""
    first: dict[str, str] = {}
    rest = []
    for argument in argv:
        name, equals, value = argument.partition("=")
        name = name.replace("_", "-")
        if not (equals and name.startswith("--")):
            rest.append(argument)
        elif name in ("--command", "--conf"):
            if first.setdefault(name, value) != value:
                raise OutfoldError(f"{name} takes one value, and is given twice. Keep one.")
        elif name in _SWITCHES or (name in _WITH_OR_WITHOUT_A_VALUE and value.lower() in ("true", "false")):
            if value.lower() not in ("true", "false", ""):
                raise OutfoldError(f"{name} is {value!r}. Write true or false.")
            if value.lower() == "true":
                rest.append(name)
        elif value:
            rest.append(f"{name}={value}")
    return [*filter(None, map(first.get, ("--command", "--conf"))), *rest]


def _cause(error: Exception) -> str:
    """The first and the deepest message of a failure in Spark, without its stack."""
    said = without_signatures(str(error))
    lines = []
    for line in said.splitlines():
        if line.strip() and not line.startswith(("\t", "An error occurred while")):
            lines.append(line.strip()[:400])
    causes = [line for line in lines if line.startswith("Caused by")]
    causes += re.findall(r'^\tdetails = "(.{1,400})', said, re.MULTILINE)  # of a gateway's bare gRPC error
    fixes = [fix for sign, fix in _FIXES.items() if re.search(sign, said)]
    headline = lines[0] if lines else type(error).__name__
    return "\n".join([headline, *causes[-1:], *fixes[:1], "Run with --verbose for the whole story."])
