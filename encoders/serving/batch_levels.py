"""A batch's levels, in the words that the fit stored."""

from collections.abc import Mapping

import pyarrow as pa

from outfold.core.local_frames import LocalFrame
from outfold.serving import arrow_items, arrow_keys
from outfold.serving.matching import Matcher


class BatchLevels:
    def __init__(self, batch: LocalFrame, matchers: Mapping[str, Matcher], lists: Mapping[str, str]) -> None:
        self._texts, self.items = {}, {}
        for name, matcher in matchers.items():
            column = batch.as_given(name)
            if name in lists:
                self.items[name], self._texts[name] = arrow_items.stored_items(column, lists[name], matcher)
            else:
                self._texts[name] = arrow_keys.stored_text(column, matcher)

    def keys(self, columns: tuple[str, ...], listed: str | None) -> pa.Array:
        """Of each row, or of each item of the `listed` column's lists."""
        texts = {name: self._texts[name] for name in columns}
        if listed:
            for name in texts.keys() - {listed}:
                texts[name] = texts[name].take(self.items[listed].row)
        return arrow_keys.key([*texts.values()])
