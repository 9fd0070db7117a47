"""Times in a CSV: ISO, or one other spelling that the job gives or that the values leave beyond doubt."""

import re
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from outfold import OutfoldError
from outfold.core import time_arrays

INSTANT = pa.timestamp("us", "UTC")

_DATES = ("yyyy/M/d", "d.M.yyyy", "d/M/yyyy", "M/d/yyyy", "d MMM yyyy", "d-MMM-yyyy", "MMM d, yyyy")
_RUN_TOGETHER = "(?:yy|(?<!M)MM(?!M)|dd|HH|hh|mm|ss){2,}"
# Spark's letters as strptime writes them. A single letter stands for any other run of it.
_DIRECTIVES = {
    "yy": "%y",
    "y": "%Y",
    "MMMM": "%B",
    "MMM": "%b",
    "M": "%m",
    "d": "%d",
    "H": "%H",
    "h": "%I",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "a": "%p",
    **dict.fromkeys("XxZ", "%z"),
    **dict.fromkeys("zV", "%Z"),
}


def parsed(values: pa.Array, pattern: str | None) -> pa.Array:
    """Null where a value is neither ISO nor of the pattern, which is Spark's. With no zone, it is UTC."""
    times = time_arrays.micros(values).cast(INSTANT)
    for spelling in _spelt_out(pattern) if pattern else ():
        # pandas would read `now` as a time, and guess where a digit is missing from fields that nothing sets apart.
        digits = ".*".join("[0-9]" * len(run) for run in re.findall(_RUN_TOGETHER, spelling)) or "[0-9]"
        texts = pc.if_else(pc.match_substring_regex(values, digits), values, None)
        before, short_year, after = _for_strptime(spelling).partition("%y")
        if short_year:  # Spark reads 69 as 2069, and strptime as 1969, so the century is written in
            any_before = re.sub("%.", lambda _: r"(?:\d\d?|\D+)", re.escape(before))
            texts = pc.replace_substring_regex(texts, rf"^({any_before})(\d\d)", r"\120\2")
            before += "%Y"
        own = pd.to_datetime(texts.to_pandas(), format=before + after, utc=True, errors="coerce")
        times = pc.coalesce(pa.array(pd.DatetimeIndex(own)).cast(INSTANT, safe=False), times)
    return times


def find_pattern(values: Sequence[str]) -> str | None:
    """The only pattern that reads all the values. 13/03/2025 has one, and 01/03/2025 has two."""
    patterns = [f"{date}[ H:mm[:ss]]" for date in _DATES]
    fitting = [pattern for pattern in patterns if not parsed(pa.array(values), pattern).null_count]
    return fitting[0] if len(fitting) == 1 else None


def _spelt_out(pattern: str) -> set[str]:
    """With and without each part in brackets."""
    optional = re.search(r"\[([^][]*)\]", pattern)
    if not optional:
        return {pattern}
    return _spelt_out(pattern.replace(optional[0], optional[1])) | _spelt_out(pattern.replace(optional[0], ""))


def _for_strptime(pattern: str) -> str:
    def translate(part: re.Match[str]) -> str:
        if part["text"] is not None:
            return part["text"]
        directive = _DIRECTIVES.get(part[0], _DIRECTIVES.get(part["letter"]))
        if not directive:
            raise OutfoldError(f"`csv.time_format` holds {part[0]!r}. Write a pattern such as dd/MM/yyyy HH:mm.")
        return directive

    return re.sub("'(?P<text>[^']*)'|(?P<letter>[A-Za-z])(?P=letter)*", translate, pattern)
