"""The limits that `monitor` holds a batch to."""

from typing import Literal

from pydantic import NonNegativeFloat

from outfold.core.settings import Settings

Limit = NonNegativeFloat | None
LimitOrAuto = Limit | Literal["auto"]


class Thresholds(Settings):
    """The largest value of each measure that passes `monitor`. With None, it is reported and cannot fail.

    Parameters
    ----------
    prior_share : float, "auto" or None, default "auto"
        The share of rows that fall back to the prior. `auto` allows up to 0.2 more than the fit led one to expect.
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
    drift : float, "auto" or None, default "auto"
        The population stability index of `te` on known levels. `auto` is 0.25, and more for few or clumped rows.
    prior_shift : float, "auto" or None, default "auto"
        The distance of the batch's mean label from the prior, as a share of the prior. For a regression it is in
        standard deviations. `auto` is 0.25, or what chance can bring if that is more.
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
    (7.0, None, 'auto')
    """

    prior_share: LimitOrAuto = "auto"
    parent_share: Limit = None
    null_rise: Limit = 0.1
    churn: Limit = None
    age_days: Limit = None
    unseen_per_day: Limit = None
    drift: LimitOrAuto = "auto"
    prior_shift: LimitOrAuto = "auto"
    new_level_loss: Limit = None
    same_version: bool = True
