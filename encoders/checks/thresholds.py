"""The limits that `monitor` holds a batch to."""

from pydantic import Field

from outfold.core.settings import Settings


class Thresholds(Settings):
    """Each is the largest value that passes. With None, the value is reported and cannot fail."""

    prior_share: float | None = Field(0.2, ge=0)
    parent_share: float | None = Field(None, ge=0)
    null_rise: float | None = Field(0.1, ge=0)
    churn: float | None = Field(None, ge=0)
    age_days: float | None = Field(None, ge=0)
    unseen_per_day: float | None = Field(None, ge=0)
    drift: float | None = Field(0.25, ge=0)
    prior_shift: float | None = Field(0.25, ge=0)
    new_level_loss: float | None = Field(None, ge=0)
    same_version: bool = True  # whether the version must be the one that the training table was built with
