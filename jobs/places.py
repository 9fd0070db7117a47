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
# Every command writes to these if it is given them, and some write to keys of the job file as well.
_OUTPUT_FLAGS = ("output", "json", "html")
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

    def would_harm(self, other: "NamedLocation") -> bool:
        """Whether writing here would replace the other place, or add files to it."""
        if not self.is_output or self.key == other.key:
            return False
        if self.location.is_within(other.location) or other.location.is_within(self.location):
            return True
        return other.key == "input" and self.is_matched_by(other)

    def is_matched_by(self, pattern: "NamedLocation") -> bool:
        if self.location.path and pattern.location.path:
            return patterns.would_read(pattern.location.address, self.location.address)
        return False


def named_by(args: Namespace, job: Job) -> list[NamedLocation]:
    """The places in the flags and the job file, whether or not this command uses them."""
    outputs = list(_OUTPUT_FLAGS)
    if not getattr(args, "explain", False):
        outputs += _OUTPUT_KEYS.get(args.command, ())
    if hasattr(args, "scratch"):
        outputs.append("scratch")
    texts = {}
    for key in _ROLES:
        holder = job if key in Job.model_fields else args
        texts[key] = getattr(holder, key, None)
    if args.command == "nested" and texts["train"] == texts["output"]:  # its output is a training table
        del texts["train"]
    plain_files = ["conf", "json", "html"]
    if args.command in ("export", "tune") and not getattr(args, "feature_table", None):
        plain_files.append("output")
    places = []
    for key, written in texts.items():
        places += [_place(key, text, key in outputs, key in plain_files) for text in _each(written)]
    _refuse_repeated_inputs([place for place in places if place.key == "input"])
    if texts["conf"]:  # a flag that names another input does not make the job file's own fair game
        in_file = read_yaml(texts["conf"])
        for key in ("input", "rows", "rates"):
            places += [_place(key, text) for text in _each(in_file.get(key)) if text not in _each(texts[key])]
    return places


def _each(written: object) -> list[str]:
    """A key holds one place, several or none."""
    texts = written if isinstance(written, list | tuple) else [written]
    return [text for text in texts if text and isinstance(text, str)]


def _refuse_repeated_inputs(inputs: Sequence[NamedLocation]) -> None:
    for one, other in permutations(inputs, 2):
        if one.location.is_within(other.location) or one.is_matched_by(other):
            raise OutfoldError(f"{one} is all or a part of {other}, so its rows would count twice. Keep one.")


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


def refuse_overlap(places: Sequence[NamedLocation]) -> None:
    for output, other in permutations(places, 2):
        if output.would_harm(other):
            raise OutfoldError(
                f"{output} and {other} overlap, so writing would overwrite what the job reads or has written. "
                "Give the input and each output a place of its own."
            )


def refuse_unwritable_files(places: Sequence[NamedLocation]) -> None:
    """A file that has nowhere to go is refused before the work, and not after it."""
    for place in places:
        if place.is_output and place.is_file and files.is_folder(place.text):
            raise OutfoldError(f"{place} is a folder. Name a file.")


def look_up_tables(spark: Any, places: Sequence[NamedLocation]) -> list[NamedLocation]:
    """The places, and each table again under its full name and as the folder that holds it."""
    spellings = list(places)
    for place in places:
        name = place.location.table
        if name and any(other.is_output for other in places):
            current = (spark.catalog.currentCatalog(), spark.catalog.currentDatabase())
            spellings.append(replace(place, location=Location(table=current[: max(3 - len(name), 0)] + name)))
            table: Any = tables.at(place.location, spark)
            if folder := table.folder():
                spellings.append(replace(place, location=Location(folder)))
    return spellings


def refuse_sources(uris: Sequence[str], places: Sequence[NamedLocation]) -> None:
    """A view or a link can read files of an output without naming it."""
    for place in places:
        if place.is_output and any(Location(unquote(uri)).is_within(place.location) for uri in uris):
            raise OutfoldError(f"the input is read from {place}, and writing would overwrite it. Write somewhere else.")
