"""Making sure that every pass over the input sees the same rows.

A fit reads its input several times. If a row has another id or fold in the pass that encodes it than in the pass
that summed it, it sees its own label. So a frame that may vary is kept, and every pass checks the rows as it reads.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core.errors import OutfoldError
from outfold.spark.engine import plans
from outfold.spark.engine.assertions import failing_where
from outfold.spark.engine.columns import by_name, col
from outfold.spark.engine.differences import high_bits, is_connect
from outfold.spark.engine.workspace import Workspace

CHANGED = (
    "the input gave other rows when it was read again, so a row could see its own label. Either its source has "
    "changed, or an id or a fold is made by the likes of monotonically_increasing_id, rand or current_timestamp. "
    "Write the rows with their ids to a table, read one version of it (`versionAsOf`), and fit again."
)

BUCKETS_PER_STRATUM = 256
_ABOVE_EVERY_MARK = 2**31


def held_steady(df: DataFrame, workspace: Workspace) -> DataFrame:
    """The frame itself, or if its plan may give other rows each time, one evaluation of it that the workspace keeps."""
    if not plans.may_vary(df):
        return df
    workspace.steps.append("the input: kept, because its plan may give other rows each time")
    # A cache is found by its plan, and a view makes a Connect server keep the random seeds of one analysis.
    return workspace.keep(by_name(df) if is_connect(df) else df)


class Tripwire(NamedTuple):
    """A test of single rows that tells whether they are those of the first pass, with no shuffle and no extra pass.

    Each row hashes to a `bucket` and a `mark`, and the first pass notes each bucket's lowest mark. No row of the same
    input can have a lower one. If a share of the rows are new, about that share of the buckets get one that has.
    """

    positive: Column
    bucket: Column
    mark: Column

    @classmethod
    def over(cls, schema: T.StructType, names: Sequence[str], positive: Column) -> "Tripwire":
        """The `positive` rows have buckets of their own, so that a rare label is watched as well as a common one."""
        hashed = F.xxhash64(*(_without_rounding_noise(schema[name]) for name in names))
        first_of_stratum = F.when(positive, BUCKETS_PER_STRATUM).otherwise(0)
        bucket = hashed.bitwiseAND(BUCKETS_PER_STRATUM - 1).cast("int") + first_of_stratum
        return cls(positive, bucket, high_bits(hashed, 31))

    def guarded(self, df: DataFrame, lowest: Mapping[int, int]) -> DataFrame:
        """The same rows, in a frame whose queries fail on a mark below the `lowest` of its bucket."""
        marks = [lowest.get(bucket, _ABOVE_EVERY_MARK) for bucket in range(2 * BUCKETS_PER_STRATUM)]
        as_text = F.lit(",".join(map(str, marks)))  # one literal, which is quick to send and to plan
        table = F.split(as_text, ",").cast("array<long>")
        # Nearly every row lies above all the marks of its stratum. Letting those pass at once keeps the rest of the
        # test off the hot path.
        highest = F.when(self.positive, max(marks[BUCKETS_PER_STRATUM:])).otherwise(max(marks[:BUCKETS_PER_STRATUM]))
        return failing_where(df, [self.mark < highest, self.mark < F.get(table, self.bucket)], CHANGED)


@contextmanager
def refusing_changes() -> Iterator[None]:
    """Turns a Spark job's failure on a tripwire into a refusal."""
    try:
        yield
    except Exception as error:  # its class differs under Connect, and with the depth of the failing stage
        if CHANGED in str(error):
            raise OutfoldError(CHANGED) from None
        raise


def _without_rounding_noise(field: T.StructField) -> Column:
    """A sum of doubles differs in its last bits from run to run, which does no harm. The shift covers those near 0."""
    if isinstance(field.dataType, T.DoubleType):
        return (col(field.name) + 1 / 3).cast("float")
    return col(field.name)
