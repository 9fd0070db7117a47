"""Flags that several commands share."""

import os
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from typing import Any

from outfold.core import instants
from outfold.core.names import ENGINES
from outfold.core.version_names import check_name

LOCATION = "a path, a URI or table:catalog.schema.name"
OUTPUT = f"a .parquet or .csv file, or else a Delta table at {LOCATION}"


class OneValue(Action):
    """Stores a flag's value, where argparse's own action would let a second one silently replace the first."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None) -> None:
        given = vars(namespace).setdefault("_given", {})
        first = given.setdefault(self.dest, value)
        if first != value:
            raise ArgumentError(self, "it takes one value, and is given twice. Keep one.")
        setattr(namespace, self.dest, value)


class Pairs(Action):
    """Gathers a repeated KEY=VALUE flag in a dict."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, pair: Any, flag: str | None = None) -> None:
        key, equals, value = pair.partition("=")
        if not equals:
            raise ArgumentError(self, f"write {pair!r} as KEY=VALUE")
        pairs = getattr(namespace, self.dest) or {}
        if pairs.setdefault(key, value) != value:
            raise ArgumentError(self, f"{key} is given twice. Keep one, or for a list join the values with commas.")
        setattr(namespace, self.dest, pairs)


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError(f"{text} is not a share from 0 to 1")
    return float(text)


def instant(text: str) -> str:
    instants.micros(text)
    return text


def version_name(text: str) -> str:
    check_name(text)
    return text


def conf(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "conf", metavar="CONF", nargs=None if required else "?", help="the job's YAML file: a path or a URI"
    )


def source(parser: ArgumentParser, what: str = "the rows") -> None:
    group = parser.add_argument_group("input")
    group.add_argument("--input", action="append", help=f"{what}: {LOCATION}; may be repeated")
    file_format(group)
    group.add_argument(
        "--broadcast-mb", type=float, metavar="MB", help="memory for broadcast joins (default: heap / 8)"
    )


def file_format(group: _ArgumentGroup) -> None:
    group.add_argument("--format", choices=["delta", "parquet", "csv"], help="if the files' names do not say")
    group.add_argument(
        "--csv",
        action=Pairs,
        metavar="KEY=VALUE",
        help="a reader option: separator, encoding, quote, escape, multiline, null_values, decimal, time_format, "
        "text, whole or numbers",
    )


def rates(parser: ArgumentParser, version: str | None = "the version to use (default: the current one)") -> None:
    parser.add_argument("--rates", help=f"the rate table: {LOCATION}")
    if version:
        parser.add_argument("--version", help=version)


def new_version(parser: ArgumentParser) -> None:
    rates(parser, version=None)
    parser.add_argument(
        "--version", type=version_name, help="the new version's name (default: its cut, or the time of the fit)"
    )
    parser.add_argument(
        "--as-of", type=instant, metavar="TIME", help="the cut, under the as_of scheme (default: the latest time)"
    )
    parser.add_argument("--promote", action="store_true", help="make the new version current")
    backfill(parser)
    parser.add_argument("--force", action="store_true", help="go ahead where a check takes this for a mistake")


def overwrite(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a version of this name that holds other rates"
    )


def backfill(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--backfill",
        action="store_true",
        help="without making the version current, let point-in-time SQL and feature tables use it from its cut on",
    )


def scratch(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scratch",
        metavar="LOCATION",
        help="keep working tables in this folder or table:catalog.schema, and not in Spark's cache",
    )


def report(parser: ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", help="write the report as JSON")
    parser.add_argument("--html", metavar="FILE", help="write the report as one HTML page with plots")


def spark(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the engine")
    group.add_argument(
        "--engine",
        choices=ENGINES,
        help="`embedded` runs in this process (or set OUTFOLD_ENGINE; default: spark, if that is installed)",
    )
    group.add_argument(
        "--jars", metavar="FOLDER", default=os.environ.get("OUTFOLD_JARS"), help="Delta's jars (or set OUTFOLD_JARS)"
    )
    group.add_argument(
        "--repository",
        metavar="URL",
        default=os.environ.get("OUTFOLD_REPOSITORY"),
        help="a Maven repository to fetch them from (or set OUTFOLD_REPOSITORY)",
    )
    group.add_argument("--spark", action=Pairs, metavar="KEY=VALUE", help="a Spark setting")
    group.add_argument("--verbose", action="store_true", help="show Spark's logs, and stack traces")
