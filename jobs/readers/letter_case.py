"""A file's `DAY` is the job's `day`, where no other column fits."""

from collections import Counter
from collections.abc import Sequence

from pyspark.sql import DataFrame


def matched(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The names, each spelt as the wanted one that it alone matches."""
    among_names = Counter(name.lower() for name in names)
    among_wanted = Counter(name.lower() for name in {*wanted})
    spellings = {}
    for name in wanted:
        if among_names[name.lower()] == among_wanted[name.lower()] == 1:
            spellings[name.lower()] = name
    return [spellings.get(name.lower(), name) for name in names]


def respelt(df: DataFrame, wanted: Sequence[str]) -> DataFrame:
    names = matched(df.columns, wanted)
    return df if names == df.columns else df.toDF(*names)
