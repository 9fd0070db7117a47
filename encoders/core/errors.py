"""The one exception, the one warning, and the wording that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class OutfoldError(Exception):
    """A refusal: it names the setting or column, what was found, and what to do.

    Examples
    --------
    >>> try:
    ...     outfold.Spec(target="fraud", task="binary", id="id", features=["shop"], smothing=5)
    ... except outfold.OutfoldError as error:
    ...     print(error)
    unknown key 'smothing'. Did you mean 'smoothing'?
    """


class LeakWarning(UserWarning):
    """A model could read labels back from the encodings, as it can with more than eight folds.

    Examples
    --------
    >>> import warnings
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features="shop", scheme={"folds": 50})
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", outfold.LeakWarning)
    ...     outfold.fit(payments, spec)
    Traceback (most recent call last):
    outfold.core.errors.LeakWarning: 50 folds come close to leaving one row out, ...
    """


def listed(values: Iterable[object], most: int = 8) -> str:
    """`'a', 'b' and 'c'`, cut short when there are many."""
    shown = [repr(value) for value in values]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and more"
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]])) or "none"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else all of them."""
    by_lower_case = {choice.lower(): choice for choice in known}
    if near := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[near[0]]!r}?"
    return f"Choose from {listed(by_lower_case.values(), most=20)}."
