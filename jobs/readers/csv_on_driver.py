"""CSV records for the embedded engine, whose own reader stops at a title line and cannot say where a row came from."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from outfold import OutfoldError
from outfold.engine import embedded, staging
from outfold.jobs.job import Csv
from outfold.jobs.readers.csv_layout import BYTE_ORDER_MARK, Layout
from outfold.jobs.readers.listing import InputFiles
from outfold.storage import files as storage

_RECORDS_AT_A_TIME = 65_536
_LONGEST_FIELD = 2**31 - 1
_SHOWN = 120  # characters of a line
_IS_BLANK = re.compile(r'[\s"]*', re.ASCII).fullmatch


def read_lines(uris: Sequence[str], options: Csv, count: int, longest: int) -> list[str]:
    """The first lines that are not blank, as far as a line feed."""
    lines: list[str] = []
    for uri in uris:
        with _opened(uri, options, "\n") as file:
            pieces = (line.rstrip("\n") for line in iter(lambda: file.readline(longest), ""))
            lines += islice(filter(None, pieces), count - len(lines))
        if len(lines) == count:
            break
    return lines


def read_records(spark: SparkSession, files: InputFiles, layout: Layout, options: Csv, fields: list[str]) -> DataFrame:
    """As Spark's reader gives them: the `fields`, the text of a `ragged` record, its `file` and its `position`."""
    if options.escape not in ('"', options.quote):
        embedded.refuse(spark, "read a CSV file with a `csv.escape`", "Save it with doubled quotes")
    schema = pa.schema(dict.fromkeys([*fields, "ragged", "file"], pa.string()) | {"position": pa.int64()})
    csv.field_size_limit(_LONGEST_FIELD)

    def tables() -> Iterator[pa.Table]:
        for uri in files.uris:
            records = _parse(uri, files.name(uri), layout, options)
            while piece := [*islice(records, _RECORDS_AT_A_TIME)]:
                yield pa.table([*zip(*piece, strict=True)], schema=schema)

    return staging.from_tables(spark, schema, tables())


def _parse(uri: str, name: str, layout: Layout, options: Csv) -> Iterator[list[Any]]:
    width = len(layout.names)
    quoting: dict[str, Any] = {"quoting": csv.QUOTE_NONE} if options.quote == "none" else {"quotechar": options.quote}
    with _opened(uri, options, layout.line_end) as file:
        lines = (line.removeprefix(BYTE_ORDER_MARK) for line in file)
        reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=layout.padded, strict=True, **quoting)
        position, lines_read = 0, 0
        try:
            for cells in reader:
                lines_read = reader.line_num
                if not cells or (width > 1 and _IS_BLANK("".join(cells))):
                    continue
                position += 1
                ragged = None if len(cells) == width else layout.separator.join(cells)
                yield [*cells[:width], *[None] * (width - len(cells)), ragged, uri, position]
        except csv.Error as error:
            raise _unparsed(uri, name, layout, options, lines_read + 1, error) from None


def _unparsed(uri: str, name: str, layout: Layout, options: Csv, line: int, error: csv.Error) -> OutfoldError:
    """Spark would make some text of such a row, and the two engines must not disagree on a level."""
    with _opened(uri, options, layout.line_end) as file:
        text = next(islice(file, line - 1, None), "").strip()
    return OutfoldError(
        f"a row of {name}, on line {line:,}, opens a quote that does not close at the end of a field, or holds a lone "
        f"carriage return: {text[:_SHOWN]!r} ({error}). Correct it, or set `csv.quote: none` if quotes are plain text."
    )


@contextmanager
def _opened(uri: str, options: Csv, line_end: str) -> Iterator[IO[str]]:
    """A byte that does not decode becomes U+FFFD, as it does in Spark, and is refused later with its row."""
    store, path = storage.file_system(unquote(uri))
    with storage.explained("read", unquote(uri)), store.open_input_stream(path) as stream:
        yield io.TextIOWrapper(stream, options.encoding, errors="replace", newline=line_end)
