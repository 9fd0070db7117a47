"""A typed sample of CSV files for `init`, and the `csv` options under which a job reads them as the sample did.

It splits the files as a job does, and knows the same shapes. Where a job would stop at a value that can mean two
things, this takes the usual meaning and writes it down as an option.
"""

import codecs
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from outfold import OutfoldError
from outfold.core.errors import listed
from outfold.jobs.job import Csv
from outfold.jobs.readers import csv_text, shapes
from outfold.jobs.readers.csv_layout import Layout
from outfold.storage import files as storage
from outfold.suggesting import samples
from outfold.suggesting.columns import all_match
from outfold.suggesting.proposal import Choice
from outfold.suggesting.samples import Sample

_NUMBER = {".": shapes.number(".", ","), ",": shapes.number(",", ".")}
_MISSING = "|".join(map(re.escape, shapes.MISSING))
_UNDECODED = "\ufffd"
# A row far down a file can stop a job, so a value with and without each of these is kept from all the rows.
_TELLING_SHAPES = [
    *(rf"{shape}|^({_MISSING})$" for shape in (shapes.WHOLE, shapes.ANSWER, *_NUMBER.values())),
    *(f"^{re.escape(word)}$" for word in shapes.DOUBTFUL),
    *(shapes.CODE, shapes.ROUNDED, shapes.ZERO_FRACTION, r"[.,][0-9]*[1-9]", _UNDECODED),
]


class CsvPreview:
    def __init__(self, paths: Sequence[str], given: Csv, target: str, also_id: str | None) -> None:
        self._given = given
        for encoding in _likely_encodings(paths[0], given):
            self._options = given.model_copy(update={"encoding": encoding})
            top = csv_text.read_lines([quote(paths[0], safe="/:")], self._options)
            top = [line.replace(_UNDECODED, "?") for line in top]  # a header that does not decode is found below
            self._layout = csv_text.choose_layout(top, self._options, [target])
            self._target = as_spelt(target, self._layout.names)
            self._text = samples.draw(_pieces(paths, self._layout, self._options), _TELLING_SHAPES, also_id)
            texts = [pa.array(csv_text.read_lines([quote(paths[0], safe="/:")], self._options))]
            if not any(_any_match(each, _UNDECODED) for each in [*texts, *self._text.telltales.values()]):
                return
        raise csv_text.wrong_encoding(self._options, "bytes that do not decode")

    def sample(self) -> Sample:
        """With numbers and booleans where the whole column holds those."""
        table, telltales = {}, {}
        for name in self._text.table.column_names:
            table[name] = self._typed(name, samples.plain(self._text.table[name]))
            telltales[name] = self._typed(name, self._text.telltales[name])
        return self._text._replace(table=pa.table(table), telltales=telltales)

    def options(self, levels: Collection[str], keys: Collection[str]) -> dict[str, Choice]:
        """For a job that uses these columns as levels, and these as its id or group."""
        chosen = {key: Choice(value, "") for key, value in self._given.model_dump(exclude_unset=True).items()}
        if self._options.encoding != self._given.encoding:
            chosen["encoding"] = Choice(self._options.encoding, "It is not UTF-8. Check an accented level.")

        used = [*levels, *keys, self._target]
        doubtful = [word for word in shapes.DOUBTFUL if any(word in self._words(name) for name in used)]
        if doubtful:
            chosen.setdefault("null_values", Choice(doubtful, "Write [] if it is a value."))

        whole = [name for name in levels if self._has(name, shapes.ZERO_FRACTION) and self._decimal_mark(name)]
        text = [name for name in levels if self._has(name, shapes.ZERO_FRACTION) and name not in whole]
        text += [name for name in (*levels, *keys) if self._has(name, shapes.ROUNDED) and name not in text]
        numbers = [name for name in self._text.telltales if name not in used and self._would_stay_text(name)]
        for key, names, reason in [
            ("whole", whole, "7.0 is the level 7."),
            ("text", text, "These levels stay as they are written."),
            ("numbers", numbers, "The training table gets these as numbers."),
        ]:
            if names:
                given = getattr(self._given, key)
                chosen[key] = Choice(list(dict.fromkeys([*given, *names])), reason)
        return chosen

    def _words(self, name: str) -> list[str]:
        """The column's words for a missing value."""
        written = pc.utf8_trim(self._written(name), " ")
        return pc.unique(written.filter(pc.is_in(written, pa.array(shapes.MISSING)))).to_pylist()

    def _written(self, name: str) -> pa.Array:
        return pc.unique(pa.concat_arrays([samples.plain(self._text.table[name]), self._text.telltales[name]]))

    def _values(self, name: str) -> pa.Array:
        return _as_value(self._written(name), self._given).drop_null()

    def _has(self, name: str, shape: str) -> bool:
        return _any_match(self._values(name), shape)

    def _decimal_mark(self, name: str) -> str | None:
        """None unless the column holds numbers that can be read in only one way."""
        values = self._values(name)
        if name in self._given.text or not len(values) or _any_match(values, shapes.CODE):
            return None
        fitting = [mark for mark in self._given.decimal or ".," if all_match(values, _NUMBER[mark])]
        if len(fitting) < 2:
            return "".join(fitting) or None
        is_in_doubt = _any_match(values, "[.,]" if self._layout.separator == ";" else ",")
        return None if is_in_doubt else "."

    def _would_stay_text(self, name: str) -> bool:
        """A job converts a column that it does not use only if that alters no value."""
        mark = self._decimal_mark(name)
        if mark is None or self._has(name, shapes.ROUNDED) or self._has(name, r"^\+"):
            return False
        exact = shapes.EXACT_WHOLE if all_match(self._values(name), shapes.WHOLE) else shapes.exact_number(mark)
        return not all_match(self._written(name), exact)

    def _typed(self, name: str, written: pa.Array) -> pa.Array:
        values, value = self._values(name), _as_value(written, self._given)
        mark = self._decimal_mark(name)
        if mark and all_match(values, shapes.WHOLE):
            return pc.utf8_ltrim(value, "+").cast(pa.int64())
        if mark:
            ungrouped = pc.replace_substring(value, "," if mark == "." else ".", "")
            return pc.replace_substring(pc.utf8_ltrim(ungrouped, "+"), ",", ".").cast(pa.float64())
        if name not in self._given.text and all_match(values, shapes.ANSWER if name == self._target else shapes.TRUTH):
            is_yes = pc.is_in(pc.utf8_lower(value), pa.array(shapes.YES))
            return pc.if_else(value.is_valid(), is_yes, None)
        if name == self._target and all_match(values, _NUMBER["."]) and all_match(values, _NUMBER[","]):
            raise OutfoldError(
                f"the mark in target {name!r} may group thousands or be a decimal. Pass --csv decimal=. or decimal=,"
            )
        if all_match(values, shapes.EXACT_TIME) or all_match(values, shapes.DATE):
            return value
        spellings = [each for each in shapes.DATE_SPELLINGS.values() if _are_dates(values, each)]
        if len(spellings) == 1 or (spellings and self._given.time_format):
            return _as_dates(value, spellings[0])
        null_words = shapes.DOUBTFUL if self._given.null_values is None else self._given.null_values
        return _without(written, null_words)


def as_spelt(name: str, columns: Sequence[str]) -> str:
    """A job matches a column's name in any letter case."""
    by_lower_case = {column.lower(): column for column in columns}
    return by_lower_case.get(name.lower(), name)


def _likely_encodings(path: str, given: Csv) -> list[str]:
    if "encoding" in given.model_fields_set:
        return [given.encoding]
    if storage.read_bytes(path, 2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return ["UTF-16"]
    return [given.encoding, "windows-1252"]


def _pieces(paths: Sequence[str], layout: Layout, options: Csv) -> Iterator[pa.Table]:
    """The rows as text, without the columns that have no name."""
    for path in paths:
        rows = _rows_below_header(path, layout, options)
        while piece := [*islice(rows, samples.ROWS_AT_A_TIME)]:
            columns = [_without(pa.array(cells, pa.string()), [""]) for cells in zip(*piece, strict=True)]
            table = pa.table(columns, names=layout.names)
            yield table.select([at for at, name in enumerate(layout.names) if name])


def _rows_below_header(path: str, layout: Layout, options: Csv) -> Iterator[list[str]]:
    width, header = len(layout.names), [name.lower() for name in layout.names]
    records = csv_text.parse(quote(path, safe="/:"), path, layout, options)
    for record in islice(records, csv_text.LINES_ABOVE_HEADER):
        if [csv_text.bare(cell or "").replace(_UNDECODED, "?").lower() for cell in record[:width]] == header:
            break
    else:
        raise OutfoldError(
            f"{path} lacks the header {listed(layout.names)}. Give every file the same one, on one line."
        )
    for *cells, ragged, _, position in records:
        if ragged is not None:
            raise OutfoldError(
                f"record {position:,} of {path} does not have the header's {width} fields: {ragged[:120]!r}. "
                "Correct it, or pass --csv with a `separator` or a `quote`."
            )
        if cells != layout.names:  # files that were joined end to end repeat the header
            yield cells


def _without(texts: pa.Array, words: Sequence[str]) -> pa.Array:
    """Null in place of each of these words."""
    return pc.if_else(pc.is_in(texts, pa.array(words, pa.string())), None, texts)


def _as_value(written: pa.Array, options: Csv) -> pa.Array:
    return _without(pc.utf8_trim(written, " "), [*shapes.MISSING, *(options.null_values or ())])


def _as_dates(texts: pa.Array, spelling: str) -> pa.Array:
    """Null where the spelling does not fit. The time of day is dropped, as no choice depends on it."""
    days = pc.replace_substring_regex(texts, r" [0-9]{1,2}:[0-9]{2}(:[0-9]{2})?$", "")
    return pc.strptime(days, spelling, "s", error_is_null=True)


def _are_dates(texts: pa.Array, spelling: str) -> bool:
    has_years = all_match(texts, "[0-9]{4}")  # strptime would take 1.2.3 for a day in the year 3
    return has_years and not _as_dates(texts, spelling).null_count


def _any_match(texts: pa.Array, shape: str) -> bool:
    return pc.any(pc.match_substring_regex(texts, shape), min_count=0).as_py()
