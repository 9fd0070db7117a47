"""The limits that `monitor` holds a batch to."""

from pydantic import Field

from outfold.core.settings import Settings


class Thresholds(Settings):
    """The largest value of each measure that passes `monitor`. With None, it is reported and cannot fail.

    Parameters
    ----------
    prior_share : float or None, default 0.2
        The share of rows that fall back to the prior.
    parent_share : float or None
        The share of rows that fall back to a parent.
    null_rise : float or None, default 0.1
        How far the share of rows with a null in the feature has risen since the fit.
    churn : float or None
        The share of the batch's distinct levels that are unseen.
    age_days : float or None
        The age of the version.
    unseen_per_day : float or None
        The share of rows with an unseen level, divided by that age.
    drift : float or None, default 0.25
        The population stability index of `te` on known levels.
    prior_shift : float or None, default 0.25
        The distance of the batch's mean label from the prior, as a share of the prior. For a regression it is in
        standard deviations.
    new_level_loss : float or None
        The squared error of `te` on unseen levels, divided by that on known ones.
    same_version : bool, default True
        Whether the version must be the one that the training table was built with.

    Raises
    ------
    OutfoldError
        If a key is unknown, or a limit is negative.

    Examples
    --------
    >>> limits = outfold.Thresholds(age_days=7, drift=None)
    >>> limits.age_days, limits.drift, limits.prior_share
    (7.0, None, 0.2)
    """

    prior_share: float | None = Field(0.2, ge=0)
    parent_share: float | None = Field(None, ge=0)
    null_rise: float | None = Field(0.1, ge=0)
    churn: float | None = Field(None, ge=0)
    age_days: float | None = Field(None, ge=0)
    unseen_per_day: float | None = Field(None, ge=0)
    drift: float | None = Field(0.25, ge=0)
    prior_shift: float | None = Field(0.25, ge=0)
    new_level_loss: float | None = Field(None, ge=0)
    same_version: bool = True
