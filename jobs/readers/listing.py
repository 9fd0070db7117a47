"""Which files an input is, and what it may not hold."""

import os
import re
from collections.abc import Callable
from itertools import filterfalse
from typing import Any
from urllib.parse import quote, unquote

from outfold import OutfoldError
from outfold.core.errors import listed
from outfold.core.progress import log
from outfold.storage import files as storage
from outfold.storage import patterns
from outfold.storage.addresses import Address
from outfold.storage.location import Location
from outfold.storage.row_files import format_of

# The working columns that each reader adds: the key of a row's file, and its place there, counted from 1.
FILE, ROW = "__outfold_file", "__outfold_row"
SCHEME = r"^[\w+.-]+:/+"

_NO_TABLE = re.compile(
    r"(?i)(\.(md|html|pdf|png|jpe?g|svg|log|py|ipynb|sql|sh|ya?ml)|/(readme|license)(\.txt)?|/thumbs\.db)$"
)
_HIDDEN = r"(^|/)(\.|_[^/=]*(/|$))"  # what Spark passes over: such a name, unless it is a partition's
_INNER_LOG = r"^(?!_|\.ipynb)(.*/)?(_delta_log|\.hoodie)/"
# Folders that tools keep for themselves, and the name under which macOS keeps a file's attributes.
_BOOKKEEPING = r"(^|/)((\.|_temporary|_delta_log|_change_data)[^/]*/|\._[^/]*$)"
# The ids from `row_numbers` hold a part of a file's URI, so it is encoded exactly as Java does.
_ENCODED_BY_JAVA = r'[\s"#%<>?\[\\\]^`{|}\x00-\x1f\x7f-\x9f]'


Opener = Callable[[str], Any]  # gives a context manager with the bytes at a URI


class InputFiles:
    def __init__(self, source: Location, uris: list[str]) -> None:
        """The `uris` are percent-encoded as Spark gives them."""
        self.source, self.uris, self.format = source, sorted(uris), ""
        self._base = Address.of(patterns.fixed_part(str(source))).path.rstrip("/")

    def keep_those_with_rows(self, given_format: str | None) -> None:
        """Of all the files at any depth. Refuses an input of which a part would be missed."""
        source = self.source
        if not self.uris:
            raise OutfoldError(f"input {source} does not exist, or is an empty folder. Check the path.")
        visible = [*filterfalse(self.is_hidden, self.uris)]
        hidden = [*filter(self.is_hidden, self.uris)]
        self.uris = [*filterfalse(_NO_TABLE.search, visible)]
        if given_format and not self.uris:  # a CSV file may be called events.log
            self.uris = visible
        self._refuse_hidden(hidden)

        formats = {given_format} if given_format else set(filter(None, map(format_of, self.uris)))
        if len(formats) > 1:
            raise OutfoldError(
                f"input {source} holds both CSV and Parquet files. Give a pattern, such as {source}/*.csv."
            )
        if not formats:
            raise OutfoldError(
                f"input {source} has no file that is named as CSV or Parquet. Set `format` if it is one."
            )
        (self.format,) = formats
        if left_out := sorted(map(self.name, {*visible} - {*self.uris})):
            log(f"Left out, as they hold no table: {listed(left_out)}.")
        if not self.uris:
            raise OutfoldError(f"input {source} is empty: it has no files of rows. Check the path.")

    def is_hidden(self, uri: str) -> bool:
        return bool(re.search(_HIDDEN, self.name(uri)))

    def name(self, uri: str) -> str:
        """A file's path below the input's folder, or below the part of a pattern that is written out."""
        path = Address.of(unquote(uri)).path
        return path.partition(f"{self._base}/")[2] or path.rpartition("/")[2]

    def _refuse_hidden(self, hidden: list[str]) -> None:
        """Spark cannot read a name that starts with _ or a dot, and both engines are to read the same rows."""
        endings = tuple({os.path.splitext(uri)[1] for uri in self.uris} - {""})
        for name in map(self.name, hidden):
            if re.search(_INNER_LOG, name):
                raise OutfoldError(
                    f"input {self.source} holds a table's log, {name!r}, and the files of a table cannot be "
                    "read without it. Give the table itself as the input, or a pattern that leaves it out."
                )
            if (format_of(name) or name.endswith(endings)) and not re.search(_BOOKKEEPING, name):
                raise OutfoldError(
                    f"input {self.source} holds {name!r}, and Spark cannot read a file or a folder whose name "
                    "starts with _ or a dot. Rename it, or if it is no part of the input, move it out."
                )


def file_key(uri: str) -> str:
    """Spark writes `file:///a` in a listing, and `file:/a` beside a row."""
    return re.sub(SCHEME, "", uri)


def list_on_driver(source: Location) -> list[str]:
    """The URIs at any depth, of hidden files too."""
    places = patterns.expand(str(source)) if patterns.is_pattern(str(source)) else [str(source)]
    uris = set()
    for place in places:
        for file in storage.list_files(place):
            path = f"{place}/{file.name}".replace(os.sep, "/").rstrip("/")
            uris.add(re.sub(_ENCODED_BY_JAVA, lambda character: quote(character[0]), path))
    return [*uris]
