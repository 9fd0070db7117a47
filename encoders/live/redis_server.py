"""Running scripts on a Redis or Valkey server: alone, in a cluster, or behind an address that moves on a failover."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import parse_qs, urlsplit

from outfold.core.errors import OutfoldError
from outfold.live import scripts

try:
    import redis
    from redis.backoff import NoBackoff
    from redis.exceptions import AuthenticationError, NoScriptError, RedisClusterException
    from redis.retry import Retry
except ImportError:
    raise OutfoldError("live rates in Redis need its client. Run: pip install 'outfold[redis]'") from None

PASSWORD = "OUTFOLD_REDIS_PASSWORD"

_ON_A_REPLICA = "read only replica"
_ATTEMPTS = 4
_FAULTS = redis.RedisError, RedisClusterException


class StoreError(OutfoldError):
    """A fault of the store, and not of an event."""


class RedisServer:
    def __init__(self, url: str, name: str) -> None:
        parts = urlsplit(url)
        # A `/`, `?` or `#` in a password ends the host early, and leaves the `@` in a later part.
        is_cut_short = parts.netloc and "@" in parts.path + parts.fragment + parts.query.partition("=")[0]
        if parts.password or is_cut_short or "password" in parse_qs(parts.query):
            raise OutfoldError(f"the URL holds a password, which would reach logs. Put it in {PASSWORD}.")
        if parts.scheme not in ("redis", "rediss", "unix"):
            raise OutfoldError("the URL of live rates must start with redis://, rediss:// or unix://.")
        address = parts.netloc.rpartition("@")[2] + parts.path  # the user and the options may be secrets too
        self.where, self._read_only = f"the live rates {name!r} at {parts.scheme}://{address}", "_RO"
        # A write that was sent again might have been made already, so the client must not retry.
        options: Any = {"password": os.environ.get(PASSWORD), "retry": Retry(NoBackoff(), 0), "socket_timeout": 30}
        try:
            self._client: Any = redis.RedisCluster.from_url(url, require_full_coverage=False, **options)
        except _FAULTS:  # it is no cluster, or the next call says why
            self._client = redis.Redis.from_url(url, **options)

    def run(self, script: str, keys: Sequence[str], *arguments: Any) -> Any:
        """It is sent again only after an answer which shows that it has not run."""
        command, text = "EVALSHA", _digest(script)
        for _ in range(_ATTEMPTS):
            suffix = self._read_only if script in scripts.ONLY_READING else ""
            try:
                return self._client.execute_command(command + suffix, text, len(keys), *keys, *arguments)
            except NoScriptError:
                command, text = "EVAL", script
            except _FAULTS as error:
                failure = error
                if "unknown command" in str(error):  # Redis 6 has no scripts that only read
                    self._read_only = ""
                elif _ON_A_REPLICA in str(error):  # after a failover, a new connection reaches the new primary
                    self._client.connection_pool.disconnect(inuse_connections=False)
                else:
                    break
        raise StoreError(f"{self.where} {_explained(failure)}")


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


def _explained(error: Exception) -> str:
    if scripts.GONE in str(error):
        return "are not there, or not all there: never loaded, flushed or evicted. Load them with `rates.live`."
    if scripts.OUT_OF_TURN in str(error):
        return "were taken over by another writer or another server, so this write has stopped. Try again."
    if _ON_A_REPLICA in str(error):
        return "are on a replica, which can only encode. Write to the primary."
    if isinstance(error, AuthenticationError):
        return f"need another password. Set {PASSWORD}."
    return f"cannot be used: {str(error).rstrip('.')}. Check the server."
