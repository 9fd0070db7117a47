"""How a CSV input is laid out: its encoding, its line ending, its separator and its header."""

import codecs
import csv

from pyspark.sql import DataFrameReader, SparkSession
from pyspark.sql import functions as F

from outfold import OutfoldError
from outfold.core.errors import listed
from outfold.engine.embedded import is_embedded
from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_on_driver
from outfold.jobs.readers.csv_layout import BYTE_ORDER_MARK, Layout
from outfold.jobs.readers.listing import InputFiles
from outfold.jobs.roles import Roles

LINES_ABOVE_HEADER = 50
_SEPARATORS = ",;\t|"
_LONGEST_LINE = 100_000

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


def reader(spark: SparkSession, options: Csv, line_end: str) -> DataFrameReader:
    return spark.read.options(
        multiLine=True, recursiveFileLookup=True, encoding=_java_name(options.encoding), lineSep=line_end
    )


def find_layout(spark: SparkSession, files: InputFiles, options: Csv, roles: Roles) -> Layout:
    """The header is the line that holds most of the columns that the job names, however it has to be split."""
    lines, line_end = _read_top(spark, files, options)
    if not any(line.strip() for line in lines):
        raise OutfoldError("the input is empty: it has no header and no rows. Check the file.")
    if any("\x00" in line for line in lines):
        raise wrong_encoding(options, "NUL bytes")

    wanted = {name.lower() for name in roles.all}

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
            f"no line at the top of the input names any of {listed(roles.all)}; the first is {lines[0][:120]!r}. "
            "Add a header, correct the names, or set `csv.separator`."
        )
    return layout


def wrong_encoding(options: Csv, found: str) -> OutfoldError:
    return OutfoldError(
        f"the input is not {options.encoding} text: it holds {found}. Save it as UTF-8, or set `csv.encoding`, "
        "for example to windows-1252 or UTF-16."
    )


def _java_name(encoding: str) -> str:
    try:
        python_name = codecs.lookup(encoding).name
    except LookupError:
        raise OutfoldError(f"`csv.encoding` is {encoding!r}. Use a name such as windows-1252.") from None
    return _JAVA_NAMES.get(python_name, python_name)


def _read_top(spark: SparkSession, files: InputFiles, options: Csv) -> tuple[list[str], str]:
    """The first lines, and what ends them.

    Spark would take the first line's ending for all of them, and a file that was appended to has two kinds.
    So lines end in a line feed, unless there are only carriage returns.
    """
    if is_embedded(spark):
        _java_name(options.encoding)  # refuses a name that no encoding has
        top = csv_on_driver.read_lines(files.uris, options, LINES_ABOVE_HEADER, _LONGEST_LINE)
    else:
        unsplit = reader(spark, options, "\n").options(sep="\x01", quote="").schema("line string")
        lines = unsplit.csv(files.paths(files.uris)).select(F.substring("line", 1, _LONGEST_LINE))
        top = [text or "" for (text,) in lines.head(LINES_ABOVE_HEADER)]
    texts = [text.rstrip("\r") for text in top]
    line_end = "\r" if texts and "\r" in texts[0] else "\n"
    return "\r".join(texts).split("\r")[:LINES_ABOVE_HEADER], line_end


def _split(line: str, line_end: str, separator: str, quote: str) -> Layout:
    line = _bare(line)
    padded = 0 < line.count(separator) == line.count(f"{separator} ")
    if quote == "none":
        fields = line.split(separator)
    else:
        fields = next(csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=padded), [])
    return Layout(line_end, separator, [_bare(field) for field in fields], padded)


def _bare(text: str) -> str:
    return text.removeprefix(BYTE_ORDER_MARK).strip(" ")
