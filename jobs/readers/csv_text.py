"""A CSV file as people save it, cut into cells of text by Python's `csv`. Each line is accounted for.

Given one open quote, pyarrow's reader silently returned 11 rows of 1,000.
"""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import compress, islice, product
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from outfold import OutfoldError
from outfold.core.errors import listed
from outfold.core.progress import log
from outfold.jobs.job import Csv
from outfold.jobs.readers import shapes
from outfold.jobs.readers.listing import InputFiles, Opener
from outfold.jobs.readers.local_rows import with_origins
from outfold.jobs.roles import Roles, respelt
from outfold.storage.row_files import codec_of

LINES_ABOVE_HEADER = 50
_BYTE_ORDER_MARK = "\ufeff"
_CELLS_AT_A_TIME = 1_000_000
_LINES_JUDGED = 20
_SHOWN = 120  # characters of a line
_IS_BLANK = re.compile(r'[\s"]*', re.ASCII).fullmatch
_IS_NUMBER_OR_TIME = re.compile(r'\s*"?[+-]?[0-9][0-9.,:/ TZ+-]*"?\s*').fullmatch

csv.field_size_limit(2**31 - 1)


class WrongEncodingError(OutfoldError):
    def __init__(self, options: Csv, holds: str) -> None:
        super().__init__(
            f"the input is not {options.encoding} text: it holds {holds}. Save it as UTF-8, or set `csv.encoding`, "
            "for example to windows-1252 or UTF-16."
        )


class Layout(NamedTuple):
    """How the lines of an input are split."""

    separator: str
    is_padded: bool  # whether a space follows every separator
    quote: str
    names: list[str]

    def split(self, lines: Iterable[str], strict: bool = False) -> Any:
        quote = None if self.quote == "none" else self.quote
        return csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.is_padded, strict=strict, quotechar=quote
        )


def choose_layout(top: Sequence[str], options: Csv, columns: Sequence[str]) -> Layout:
    """The header is the line of the `top` that holds most of these columns, however it has to be split."""
    if not top:
        raise OutfoldError("the input is empty: it has no header and no rows. Check the file.")
    if any("\x00" in line for line in top):
        raise WrongEncodingError(options, "NUL bytes")
    wanted = set(map(str.lower, columns))

    def rank(layout: Layout) -> tuple[int, int]:
        return len(wanted.intersection(map(str.lower, layout.names))), len(layout.names)

    candidates = []
    for line, separator in product(map(_bare, top), options.separator or ",;\t|"):
        is_padded = 0 < line.count(separator) == line.count(f"{separator} ")
        layout = Layout(separator, is_padded, options.quote, [])
        candidates.append(layout._replace(names=[*map(_bare, next(layout.split([line])))]))
    layout = max(candidates, key=rank)
    if wanted.isdisjoint(map(str.lower, layout.names)):
        raise OutfoldError(
            f"no line at the top of the input names any of {listed(columns)}; the first is {top[0][:_SHOWN]!r}. "
            "Add a header, correct the names, or set `csv.separator`."
        )
    return layout


def _bare(text: str) -> str:
    return text.removeprefix(_BYTE_ORDER_MARK).strip(" ")


class CsvText:
    def __init__(self, files: InputFiles, options: Csv, roles: Roles, open_file: Opener) -> None:
        self.files, self.options, self.roles, self.open_file = files, options, roles, open_file
        with closing(self._filled_lines()) as lines:
            self.layout = choose_layout([*islice(lines, LINES_ABOVE_HEADER)], options, roles.all)

    def _filled_lines(self) -> Any:
        for uri in self.files.uris:
            with self._lines(uri) as lines:
                yield from (line.rstrip("\r\n") for line in lines if line.strip())

    def batches(self, is_checking: bool = False) -> Iterator[pa.Table]:
        """Some rows of one file at a time, with their origins."""
        names = self.layout.names
        for uri in self.files.uris:
            records = self._records(uri, is_checking)
            while piece := [*islice(records, _CELLS_AT_A_TIME // len(names))]:
                numbers, rows = zip(*piece, strict=True)
                cells = pa.array(rows, pa.list_(pa.string()))
                columns = [pc.list_element(cells, place) for place in range(len(names))]
                yield with_origins(columns, names, uri, numbers)

    @contextmanager
    def _lines(self, uri: str) -> Iterator[Iterator[str]]:
        """Those of a Windows file, and of files that were joined end to end, as any other file gives them."""
        with self.open_file(uri) as stored:
            text = io.TextIOWrapper(pa.input_stream(stored, codec_of(uri)), self.options.encoding, newline="")
            try:
                yield (line.removeprefix(_BYTE_ORDER_MARK).replace("\r\n", "\n") for line in text)
            except UnicodeError as error:
                raise WrongEncodingError(self.options, f"other bytes in {self.files.name(uri)} ({error})") from None

    def _records(self, uri: str, is_checking: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The number and the cells of each row. A repeated header takes a number too, as it has in stored ids."""
        layout, name = self.layout, self.files.name(uri)
        with self._lines(uri) as lines:
            header, header_line = self._find_header(lines, name, is_checking)
            reader = layout.split(self._with_doubled_quotes(lines), strict=True)
            number, lines_read, last = 0, 0, header
            try:
                for cells in reader:
                    if reader.line_num > lines_read + 1 and self._has_stray_quote(cells):
                        raise csv.Error("it takes in the rows below")
                    lines_read = reader.line_num
                    text = "".join(cells)
                    if not cells or (len(header) > 1 and _IS_BLANK(text)):
                        continue
                    number += 1
                    if "\x00" in text:
                        raise WrongEncodingError(self.options, f"NUL bytes in row {number:,} of {name}")
                    if len(cells) != len(header):
                        raise OutfoldError(
                            f"row {number:,} of {name} lacks the header's {len(header)} fields: "
                            f"{layout.separator.join(cells)[:_SHOWN]!r}. Remove a footer, quote fields that hold the "
                            "separator, or set `csv.separator`, `csv.quote` or `csv.escape`."
                        )
                    if cells[0].strip(" ") != header[0] or [*map(_bare, cells)] != header:
                        last = cells
                        yield number, cells
            except csv.Error as error:
                raise self._explain_quote(uri, header_line + lines_read + 1, error) from None
        if is_checking and last != header and self._is_totals(uri, last):
            raise totals_error(f"row {number:,} of {name}", layout.separator.join(last))

    def _find_header(self, lines: Iterator[str], name: str, is_checking: bool) -> tuple[list[str], int]:
        """Its cells and its line. What stands above it is a title, and a file with no text at all has no rows."""
        titles, wanted = 0, [name.lower() for name in self.layout.names]  # each file may have its own letter case
        for number, line in enumerate(lines, start=1):
            cells = next(self.layout.split([line]))
            if [_bare(cell).lower() for cell in cells] == wanted:
                if titles and is_checking:
                    log(f"Skipped {titles} line(s) above the header of {name}.")
                return [*map(_bare, cells)], number
            titles += not _IS_BLANK("".join(cells))
            if titles > LINES_ABOVE_HEADER:
                break
        if titles:
            raise header_error(name, self.layout)
        return [], 0

    def _with_doubled_quotes(self, lines: Iterator[str]) -> Iterator[str]:
        """Only in quoted fields. Python's own `escapechar` would take the backslash out of `C:\\data` and `\\N`."""
        escape, quote = self.options.escape, self.options.quote
        if escape in ('"', quote) or quote == "none":
            yield from lines
            return
        start = f"(^|{re.escape(self.layout.separator)})" + " *" * self.layout.is_padded
        mark = re.escape(quote)
        quoted_field = re.compile(f"(?s){start}{mark}({re.escape(escape)}.|{mark}{mark}|[^{mark}])*(?P<end>{mark})?")

        def doubled(field: re.Match[str]) -> str:
            return escape.join(part.replace(escape + quote, 2 * quote) for part in field[0].split(2 * escape))

        left_open = ""  # the quote of a field that goes on from the line above
        for line in lines:
            whole = left_open + line
            yield quoted_field.sub(doubled, whole).removeprefix(left_open)
            left_open = "" if all(field["end"] for field in quoted_field.finditer(whole)) else quote

    def _has_stray_quote(self, cells: list[str]) -> bool:
        """Whether the lines of a record, split as if it had no quotes, look like the rows of this file.

        A quote that closes many lines later is valid CSV, so only the look of the lines can tell it from an address.
        """
        if self.options.multiline is not None:
            return not self.options.multiline
        separator, width = self.layout.separator, len(self.layout.names)
        text = separator.join(cell if re.search("[\r\n]", cell) else cell.replace(separator, " ") for cell in cells)
        lines = [line.split(separator) for line in text.splitlines() if line.strip()]
        if len(lines) < 2 or len(lines[0]) < width:
            return False
        first, *later = lines[: _LINES_JUDGED + 1]

        def spaces_in(fields: list[str]) -> list[bool]:
            """A space follows every comma of a sentence, and in this file's rows it does not."""
            return [field.startswith(" ") and not self.layout.is_padded for field in fields[1:]] or [False]

        def is_like_first(fields: list[str]) -> bool:
            below_numbers = [*compress(fields, map(_IS_NUMBER_OR_TIME, first))]
            if below_numbers:
                return any(map(_IS_NUMBER_OR_TIME, below_numbers))
            return not any(spaces_in(first) + spaces_in(fields))

        as_wide = [fields for fields in later if len(fields) == width and not all(spaces_in(fields))]
        are_all_as_wide = len(as_wide) == len(later) >= 2
        return are_all_as_wide or 2 * sum(map(is_like_first, as_wide)) >= len(later)

    def _explain_quote(self, uri: str, line: int, cause: csv.Error) -> OutfoldError:
        with self._lines(uri) as lines:
            text = next(islice(lines, line - 1, None), "").strip()
        return OutfoldError(
            f"a row of {self.files.name(uri)}, on line {line:,}, opens a quote that does not close at the end of a "
            f"field ({cause}): {text[:_SHOWN]!r}. Close it, or set `csv.quote: none` if quotes are plain text in this "
            "file, or `csv.escape`. If the field does span these lines, set `csv.multiline: true`."
        )

    def _is_totals(self, uri: str, last: list[str]) -> bool:
        """`Total` is also the name of a firm, so the rest of the row has to bear the word out.

        It does if its target or weight is the sum of those above, or with a new word is unlike all of them.
        """
        words = [index for index, cell in enumerate(last) if re.search(shapes.TOTAL, cell)]
        if last[0] and not words:
            return False
        if "" in last and re.fullmatch(r"(?i)\s*(grand )?(totals?|sum):?\s*", last[0]):
            return True

        def read_above(index: int) -> list[str]:
            return [cells[index] for _, cells in self._records(uri) if cells[index]][:-1]

        has_new_word = bool(words) and last[words[0]] not in read_above(words[0])
        for index, name in enumerate(respelt(self.layout.names, self.roles.all)):
            value = _number(last[index])
            if value is None or name not in (*self.roles.targets, *self.roles.numbers):
                continue
            above = read_above(index)
            if len(above) < 2:
                continue
            numbers = [number for number in map(_number, above) if number is not None]
            if not numbers:  # a count below labels that are words
                return has_new_word
            is_outlying = not min(numbers) <= value <= max(numbers)
            is_sum = math.isclose(value, sum(numbers), rel_tol=1e-6, abs_tol=1e-9)
            if is_sum + is_outlying + has_new_word >= 2:
                return True
        return False


def _number(cell: str) -> float | None:
    """With either decimal mark: this only has to tell a total from a row."""
    for mark, shape in shapes.NUMBER.items():
        if re.search(shape, cell.strip()):
            return float(re.sub(f"[^0-9eE{mark}-]", "", cell).replace(mark, "."))
    return None


def header_error(name: str, layout: Layout) -> OutfoldError:
    return OutfoldError(
        f"{name} lacks the header {listed(layout.names)}. Give every file the same header, "
        "or if it is no part of the input, give a pattern that leaves it out."
    )


def totals_error(where: str, text: str) -> OutfoldError:
    return OutfoldError(
        f"{where} looks like a row of totals: {text[:_SHOWN]!r}. Remove it, or if it is data, move it up."
    )
