"""A bounded sample of a frame of any kind, as an Arrow table. The same frame always gives the same sample."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from outfold.core.local_frames import AnyFrame, LocalFrame, is_spark_frame
from outfold.local import sampling

if TYPE_CHECKING:
    from outfold.spark.sampling import Sampler


def sampler_of(frame: AnyFrame, columns: Sequence[str]) -> "Sampler | sampling.Sampler":
    """For these columns. Both engines' samplers have the same methods."""
    if is_spark_frame(frame):
        from outfold.spark.sampling import Sampler  # which needs pyspark

        return Sampler(frame, columns)
    return sampling.Sampler(LocalFrame.demand(frame), columns)
