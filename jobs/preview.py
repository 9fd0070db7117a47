"""The first rows of an input for `init`, and the `csv` options under which a job reads them as they were read here.

Where a job would stop at a value that can mean two things, this takes the usual meaning and writes it down.
"""

import codecs
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from outfold.jobs import reading
from outfold.jobs.context import Context
from outfold.jobs.in_process import LocalReader
from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_times, csv_types, shapes
from outfold.jobs.readers.csv_text import CsvText, WrongEncodingError
from outfold.jobs.readers.csv_types import Conversion, CsvColumn
from outfold.jobs.readers.listing import InputFiles
from outfold.jobs.readers.local_rows import LocalRows
from outfold.jobs.roles import Roles
from outfold.storage import files as storage
from outfold.storage import row_files, tables
from outfold.suggesting.proposal import Choice

_MOST_ROWS, _MOST_CELLS = 5_000_000, 100_000_000
_MOST_BATCHES = 50  # of a CSV, at a million cells each
_REASONS = {
    "whole": "7.0 is the level 7.",
    "text": "These levels stay as they are written.",
    "numbers": "The training table gets these as numbers.",
}


@dataclass
class Preview:
    rows: Any  # an Arrow table, or a Spark frame where only Spark reads the place
    format: str | None  # if the name does not say it
    is_table: bool
    target: str
    given: Csv
    columns: Sequence[CsvColumn] = ()  # of a CSV

    @classmethod
    def read(cls, context: Context, target: str) -> "Preview":
        job, (source,) = context.job, context.job.inputs
        reader: reading.Reader = LocalReader()
        found_format = None
        if not tables.is_within_reach(source) or reader.has_log(str(source)):
            reader = reading.reader_of(context.session)
        elif storage.is_file(str(source)) and not (job.format or row_files.format_of(source.path)):
            found_format = "parquet" if storage.read_bytes(str(source), 4) == b"PAR1" else "csv"
            job = job.model_copy(update={"format": found_format})

        place = reading.locate(reader, source, job)
        if isinstance(place, InputFiles) and place.format == "csv" and isinstance(reader, LocalReader):
            table, columns = _read_csv(place, job.csv, target, reader)
            return cls(table, found_format, False, target, job.csv, columns)
        rows = reading.read_located(reader, place, job, Roles())
        most = min(_MOST_ROWS, _MOST_CELLS // len(rows.columns))
        first = rows.head(rows.columns, most) if isinstance(rows, LocalRows) else rows.df
        return cls(first, found_format, not isinstance(place, InputFiles), target, job.csv)

    def options(self, levels: Collection[str], keys: Collection[str]) -> dict[str, Choice]:
        """For a job that uses these columns as levels, and these as its id or group."""
        chosen = {key: Choice(value, "") for key, value in self.given.model_dump(exclude_unset=True).items()}
        doubtful, by_option = set(), defaultdict(list)
        for column in self.columns:
            name, is_target = column.name, column.name.lower() == self.target.lower()
            if column.options.encoding != self.given.encoding:
                chosen["encoding"] = Choice(column.options.encoding, "It is not UTF-8. Check an accented level.")
            if not is_target and name not in (*levels, *keys):
                if _is_number(column) and column.is_inexact_number and not column.example(rf"^\+|{shapes.ROUNDED}"):
                    by_option["numbers"].append(name)
                continue
            doubtful |= column.missing_words.intersection(shapes.DOUBTFUL)
            if name in levels and column.example(shapes.ZERO_FRACTION):
                by_option["whole" if _is_number(column) else "text"].append(name)
            if not is_target and column.example(shapes.ROUNDED):
                by_option["text"].append(name)
        if doubtful:
            chosen.setdefault("null_values", Choice(sorted(doubtful), "Write [] if it is a value."))
        for key, reason in _REASONS.items():
            if names := by_option[key]:
                chosen[key] = Choice([*dict.fromkeys([*getattr(self.given, key), *names])], reason)
        return chosen


def _read_csv(files: InputFiles, given: Csv, target: str, reader: LocalReader) -> tuple[pa.Table, list[CsvColumn]]:
    try:
        text = CsvText(files, given, Roles(keys=[target]), reader.open_file)
        batches = [*islice(text.batches(), _MOST_BATCHES)]
    except WrongEncodingError:
        if "encoding" in given.model_fields_set:
            raise
        with reader.open_file(files.uris[0]) as file:
            is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        options = given.model_copy(update={"encoding": "UTF-16" if is_wide else "windows-1252"})
        return _read_csv(files, options, target, reader)

    gather, typed = partial(csv_types.gather_witnesses, lambda: batches), {}
    columns = csv_types.profile(gather, text.layout, given, Roles())
    for place, column in enumerate(columns):
        if text.layout.names[place]:
            conversion = _likeliest(column, is_target=column.name.lower() == target.lower())
            typed[column.name] = pa.chunked_array([conversion.of(batch[place]) for batch in batches], conversion.type)
    return pa.table(typed), columns


def _is_number(column: CsvColumn) -> bool:
    return column.is_number and "text" not in column.named_in


def _likeliest(column: CsvColumn, is_target: bool) -> Conversion:
    if _is_number(column) or (is_target and all(map(column.all_are, shapes.NUMBER.values()))):
        return column.number()  # which refuses a target whose mark is in doubt
    if column.values and "text" not in column.named_in:
        if column.all_are(shapes.ANSWER if is_target else shapes.TRUTH):
            return column.converted(pa.bool_(), (shapes.YES, "true"), (shapes.NO, "false"))
        if not column.no_time:
            return column.time()
        if pattern := csv_times.find_pattern(column.values):
            return column.converted(csv_times.INSTANT)._replace(time_format=pattern)
    return Conversion(shapes.DOUBTFUL) if column.options.null_values is None else column.as_written
