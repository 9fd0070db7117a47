"""A limit on a call into a client whose own limits hold for each request, and not for all its retries."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from outfold.core.errors import OutfoldError

_Result = TypeVar("_Result")
_GRACE = 2  # seconds, in which the client may still give up by itself and say why


def within(seconds: int, call: Callable[[], _Result]) -> _Result:
    """A call that takes longer is left behind in its thread, which does not keep the process alive."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="outfold-warehouse", daemon=True).start()
    if wait([outcome], seconds + _GRACE).not_done:
        raise OutfoldError(
            f"the warehouse did not answer within {seconds} s. Publish again, with a longer `timeout` in the URL if "
            "it needs one."
        )
    return outcome.result()
