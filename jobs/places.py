"""Every place that a command names, and the one guard that keeps its outputs off all the others."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any
from urllib.parse import unquote

from outfold import OutfoldError
from outfold.jobs.job import Job
from outfold.storage import files, patterns, tables
from outfold.storage.addresses import refuse_secrets
from outfold.storage.location import Location
from outfold.storage.yaml_files import read_yaml

_ROLES = {
    "conf": "the job file",
    "input": "the input",
    "rows": "the spine",
    "train": "the training table",
    "rates": "the rate table",
    "history": "the history",
    "scratch": "the scratch location",
    "batch": "--batch",
    "output": "--output",
    "json": "--json",
    "html": "--html",
}
# The keys of the job file that a command writes to, beside its flags.
_OUTPUT_KEYS = {"fit": ("train", "rates"), "sync": ("train", "rates"), "update": ("rates",), "monitor": ("history",)}


@dataclass(frozen=True)
class NamedLocation:
    """A location, with the key or the flag that names it and what the command does with it."""

    key: str  # in the job file, or among the flags
    text: str  # as the user wrote it
    location: Location
    is_output: bool = False
    is_file: bool = False  # which the driver opens itself, without Spark

    def __str__(self) -> str:
        return f"{_ROLES[self.key]} ({self.text})"

    def lies_in(self, other: "NamedLocation") -> bool:
        """Also if the other is an input whose pattern would match it."""
        inner, outer = self.location, other.location
        may_match = other.key == "input" and inner.path and outer.path
        return inner.is_within(outer) or bool(may_match and patterns.would_read(outer.address, inner.address))


Places = Sequence[NamedLocation]


def named_by(args: Namespace, job: Job) -> Places:
    """The places in the flags and the job file, whether or not this command uses them. Refuses any that clash."""
    given, command = vars(args) | dict(job), args.command
    outputs, plain_files = ["output", "json", "html"], ["conf", "json", "html"]
    if not given.get("explain"):
        outputs += _OUTPUT_KEYS.get(command, ())
    if "scratch" in args:
        outputs.append("scratch")
    if command in ("export", "tune") and not given.get("feature_table"):
        plain_files.append("output")
    if command == "nested" and job.train == args.output:  # its output is a training table
        del given["train"]
    places = []
    for key in _ROLES:
        places += [_place(key, text, key in outputs, key in plain_files) for text in _each(given.get(key))]

    for one, other in permutations(places, 2):
        if one.key == other.key == "input" and one.lies_in(other):
            raise OutfoldError(f"{one} is all or a part of {other}, so its rows would count twice. Keep one.")
    if given.get("conf"):  # a flag that names another input does not make the job file's own fair game
        in_file = read_yaml(args.conf)
        for key in ("input", "rows", "rates"):
            places += [_place(key, text) for text in _each(in_file.get(key)) if text not in _each(given[key])]
    refuse_overlap(places)
    for place in places:  # a file that has nowhere to go is refused before the work, and not after it
        if place.is_output and place.is_file and files.is_folder(place.text):
            raise OutfoldError(f"{place} is a folder. Name a file.")
    return places


def _each(written: object) -> list[str]:
    """A key holds one place, several or none."""
    texts = written if isinstance(written, list | tuple) else [written]
    return [text for text in texts if text and isinstance(text, str)]


def _place(key: str, text: str, is_output: bool = False, is_file: bool = False) -> NamedLocation:
    refuse_secrets(text)
    try:
        location = Location.of(text)
    except OutfoldError:  # such as `${table}`, which is refused only by a command that uses it
        location = Location(text)
    if key == "scratch":  # only new names below it are written, so other places may lie beside those
        below = "outfold_0"
        location = Location(f"{location.path}/{below}") if location.path else Location(table=(*location.table, below))
    return NamedLocation(key, text, location, is_output, is_file)


def refuse_overlap(places: Places) -> None:
    for output, other in permutations(places, 2):
        if not output.is_output or output.key == other.key:
            continue
        if output.lies_in(other) or other.location.is_within(output.location):
            raise OutfoldError(
                f"{output} and {other} overlap, so writing would overwrite what the job reads or has written. "
                "Give the input and each output a place of its own."
            )


def look_up_tables(spark: Any, places: Places) -> Places:
    """The places, and each table again under its full name and as the folder that holds it. Refuses any that clash."""
    spellings = list(places)
    for place in places:
        name = place.location.table
        if name and any(other.is_output for other in places):
            current = (spark.catalog.currentCatalog(), spark.catalog.currentDatabase())
            spellings.append(replace(place, location=Location(table=current[: max(3 - len(name), 0)] + name)))
            table: Any = tables.at(place.location, spark)
            if folder := table.folder():
                spellings.append(replace(place, location=Location(folder)))
    refuse_overlap(spellings)
    return spellings


def refuse_sources(uris: Sequence[str], places: Places) -> None:
    """A view or a link can read files of an output without naming it."""
    for place in places:
        if place.is_output and any(Location(unquote(uri)).is_within(place.location) for uri in uris):
            raise OutfoldError(f"the input is read from {place}, and writing would overwrite it. Write somewhere else.")
