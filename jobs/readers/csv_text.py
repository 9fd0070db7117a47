"""A CSV file as the driver reads it, with no engine: its lines, its header and its records."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any
from urllib.parse import unquote

from outfold import OutfoldError
from outfold.core.errors import listed
from outfold.jobs.job import Csv
from outfold.jobs.readers.csv_layout import BYTE_ORDER_MARK, Layout
from outfold.storage import files as storage

LINES_ABOVE_HEADER = 50
LONGEST_LINE = 100_000
_SEPARATORS = ",;\t|"
_LONGEST_FIELD = 2**31 - 1
_SHOWN = 120  # characters of a line
_IS_BLANK = re.compile(r'[\s"]*', re.ASCII).fullmatch

# Java's names for the encodings that Python calls otherwise. A byte order mark is dropped with the header.
_JAVA_NAMES = {
    "ascii": "US-ASCII",
    "iso8859-1": "ISO-8859-1",
    "utf-8-sig": "UTF-8",
    "utf-16-le": "UTF-16LE",
    "utf-16-be": "UTF-16BE",
    "utf-32-le": "UTF-32LE",
    "utf-32-be": "UTF-32BE",
    "mac-roman": "x-MacRoman",
    "cp932": "windows-31j",
}


def java_name(encoding: str) -> str:
    try:
        python_name = codecs.lookup(encoding).name
    except LookupError:
        raise OutfoldError(f"`csv.encoding` is {encoding!r}. Use a name such as windows-1252.") from None
    return _JAVA_NAMES.get(python_name, python_name)


def wrong_encoding(options: Csv, found: str) -> OutfoldError:
    return OutfoldError(
        f"the input is not {options.encoding} text: it holds {found}. Save it as UTF-8, or set `csv.encoding`, "
        "for example to windows-1252 or UTF-16."
    )


def read_lines(uris: Sequence[str], options: Csv) -> list[str]:
    """The first lines that are not blank, as far as a line feed."""
    java_name(options.encoding)  # refuses a name that no encoding has
    lines: list[str] = []
    for uri in uris:
        with opened(uri, options, "\n") as file:
            pieces = (line.rstrip("\n") for line in iter(lambda: file.readline(LONGEST_LINE), ""))
            lines += islice(filter(None, pieces), LINES_ABOVE_HEADER - len(lines))
        if len(lines) == LINES_ABOVE_HEADER:
            break
    return lines


def choose_layout(top: Sequence[str], options: Csv, columns: Sequence[str]) -> Layout:
    """The header is the line of the `top` that holds most of these columns, however it has to be split."""
    lines, line_end = _split_top(top)
    if not any(line.strip() for line in lines):
        raise OutfoldError("the input is empty: it has no header and no rows. Check the file.")
    if any("\x00" in line for line in lines):
        raise wrong_encoding(options, "NUL bytes")

    wanted = {name.lower() for name in columns}

    def wanted_in(layout: Layout) -> int:
        return len(wanted & {name.lower() for name in layout.names})

    candidates = []
    for line in lines:
        candidates += [_split(line, line_end, each, options.quote) for each in options.separator or _SEPARATORS]
    layout = max(candidates, key=lambda candidate: (wanted_in(candidate), len(candidate.names)))
    if any("\ufffd" in name for name in layout.names):
        raise wrong_encoding(options, listed(layout.names))
    if not wanted_in(layout):
        raise OutfoldError(
            f"no line at the top of the input names any of {listed(columns)}; the first is {lines[0][:_SHOWN]!r}. "
            "Add a header, correct the names, or set `csv.separator`."
        )
    return layout


def _split_top(top: Sequence[str]) -> tuple[list[str], str]:
    """The first lines, and what ends them.

    Spark would take the first line's ending for all of them, and a file that was appended to has two kinds.
    So lines end in a line feed, unless there are only carriage returns.
    """
    texts = [text.rstrip("\r") for text in top]
    line_end = "\r" if texts and "\r" in texts[0] else "\n"
    return "\r".join(texts).split("\r")[:LINES_ABOVE_HEADER], line_end


def _split(line: str, line_end: str, separator: str, quote: str) -> Layout:
    line = bare(line)
    padded = 0 < line.count(separator) == line.count(f"{separator} ")
    if quote == "none":
        fields = line.split(separator)
    else:
        fields = next(csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=padded), [])
    return Layout(line_end, separator, [bare(field) for field in fields], padded)


def bare(text: str) -> str:
    return text.removeprefix(BYTE_ORDER_MARK).strip(" ")


def parse(uri: str, name: str, layout: Layout, options: Csv) -> Iterator[list[Any]]:
    """Each record but the blank: its cells, then its text if it is ragged, its file and its position."""
    csv.field_size_limit(_LONGEST_FIELD)
    width = len(layout.names)
    quoting: dict[str, Any] = {"quoting": csv.QUOTE_NONE} if options.quote == "none" else {"quotechar": options.quote}
    with opened(uri, options, layout.line_end) as file:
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
    with opened(uri, options, layout.line_end) as file:
        text = next(islice(file, line - 1, None), "").strip()
    return OutfoldError(
        f"a row of {name}, on line {line:,}, opens a quote that does not close at the end of a field, or holds a lone "
        f"carriage return: {text[:_SHOWN]!r} ({error}). Correct it, or set `csv.quote: none` if quotes are plain text."
    )


@contextmanager
def opened(uri: str, options: Csv, line_end: str) -> Iterator[IO[str]]:
    """A byte that does not decode becomes U+FFFD, as it does in Spark, and is refused later with its row."""
    store, path = storage.file_system(unquote(uri))
    with storage.explained("read", unquote(uri)), store.open_input_stream(path) as stream:
        yield io.TextIOWrapper(stream, options.encoding, errors="replace", newline=line_end)
