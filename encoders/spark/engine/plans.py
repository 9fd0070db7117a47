"""What Spark's plan says about a frame: whether reading it twice may give other rows, and which files it reads."""

import hashlib
import io
import re
import sys
import threading
from contextlib import redirect_stdout, suppress

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from outfold.spark.engine.differences import is_connect

# These give other values in every query.
_FRESH = re.compile(r"\b(current_(timestamp|date)|curdate|now|localtimestamp|uuid)\(|EvalPython|MapIn(Pandas|Arrow)")
# Classic Spark fixes their seeds when the frame is made. A Connect server may draw them again for every query.
_SEEDED = re.compile(r"\b(randn?|random|randstr|uniform|shuffle)\(")
# These follow the order and the partitions of the rows, which after a shuffle depend on the columns that a query reads.
_FOLLOWS_ORDER = re.compile(
    r"\b(monotonically_increasing_id|spark_partition_id|row_number|ntile|lag|lead|first|last|any_value)\("
    r"|\b(Sample|GlobalLimit|TakeOrderedAndProject)\b",
    re.IGNORECASE,
)
# Native engines put words of their own around these, as in CometColumnarExchange and PhotonShuffleExchangeSink.
_SHUFFLE = re.compile(r"(?<!Broadcast)(?<!Reused)Exchange|TakeOrderedAndProject|CollectLimit|TopK")

_ONE_AT_A_TIME = threading.Lock()


def may_vary(df: DataFrame) -> bool:
    """Whether the plan holds one of the usual causes of other rows. False is no proof that it holds none."""
    # The extended plan shortens long lists of columns, and the formatted one has the clock's values filled in.
    plan = _explained(df, "extended", "formatted")
    seeded = _SEEDED.search(plan)
    if _FRESH.search(plan) or (seeded and is_connect(df)):
        return True
    return bool(_SHUFFLE.search(plan) and (seeded or _FOLLOWS_ORDER.search(plan)))


def list_files(df: DataFrame) -> str | None:
    """A digest of the names of the files that the frame would read now, or None where the platform does not say."""
    with suppress(PySparkException):
        names = df.alias("afresh").inputFiles()  # a frame remembers the files of its own first query
        return hashlib.sha256("\n".join(sorted(names)).encode()).hexdigest()
    return None


def _explained(df: DataFrame, *modes: str) -> str:
    afresh = df.alias("afresh")
    with _ONE_AT_A_TIME, redirect_stdout(_OwnPrints()) as printed, suppress(PySparkException):
        for mode in modes:
            afresh.explain(mode)
    return printed.getvalue()


class _OwnPrints(io.StringIO):
    """Spark only prints a plan. This keeps what the present thread prints, and passes the other threads' text on."""

    def __init__(self) -> None:
        super().__init__()
        self._thread, self._stdout = threading.get_ident(), sys.stdout

    def write(self, text: str) -> int:
        return super().write(text) if threading.get_ident() == self._thread else self._stdout.write(text)
