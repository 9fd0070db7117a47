"""The private folder under `TMPDIR` that holds this process's working files.

It goes when the process ends. A process that is killed cannot remove it, but the system then releases its lock on a
file in the folder, and by that the next process knows that the folder is abandoned.
"""

import atexit
import os
import re
import shutil
import stat
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from outfold.core.errors import OutfoldError

_PREFIX = "outfold-"
_LOCK = "in-use.lock"
_LONGEST_PATH = 90  # leaves room for a Unix socket's name, whose whole path macOS limits to 103 bytes
_PLAIN_PLACES = ("/tmp", "/var/tmp", "/dev/shm")

_ONE_AT_A_TIME = threading.Lock()
_current: "_Folder | None" = None


def root() -> Path:
    """The folder, by a path that the engine takes as it is written. If it was cleaned away, this makes another."""
    global _current
    with _ONE_AT_A_TIME:
        if _current is None or not _current.is_intact():
            _current = _Folder()
        return _current.path


def is_plain(path: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9_./=-]*", path) is not None


class _Folder:
    def __init__(self) -> None:
        temporary = Path(tempfile.gettempdir())
        temporary.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._claims = [_Claim(temporary)]
        self.path = self._claims[0].folder
        if not is_plain(str(self.path)) or len(str(self.path)) > _LONGEST_PATH:
            # The files stay on the disk that the user chose. Only a link to them lies elsewhere.
            self._claims.append(_Claim(_plain_place()))
            link = self._claims[1].folder / "files"
            link.symlink_to(self.path)
            self.path = link

    def is_intact(self) -> bool:
        return all(claim.is_held() for claim in self._claims) and self.path.is_dir()


class _Claim:
    """A new folder that only this user can read, locked for as long as this process lives."""

    def __init__(self, parent: Path) -> None:
        _remove_abandoned(parent)
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        self._process = os.getpid()
        atexit.register(self._remove)
        self._lock, draft = tempfile.mkstemp(dir=self.folder)
        _try_lock(self._lock)
        os.rename(draft, self.folder / _LOCK)  # only now, so that no other process finds it unlocked

    def is_held(self) -> bool:
        """Once the folder has been removed, anybody could make another of the same name."""
        with suppress(OSError):
            return os.path.samestat(os.fstat(self._lock), (self.folder / _LOCK).stat())
        return False

    def _remove(self) -> None:
        if os.getpid() == self._process:  # and not a forked child
            shutil.rmtree(self.folder, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    """A folder without the lock file is not ours, or is only just being made."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            about = folder.lstat()
            if not stat.S_ISDIR(about.st_mode) or about.st_uid != os.geteuid():
                continue
            with open(folder / _LOCK, "r+b") as lock:
                if _try_lock(lock.fileno()):
                    shutil.rmtree(folder, ignore_errors=True)


def _try_lock(descriptor: int) -> bool:
    """False if a living process holds the lock, or the file system has no locks."""
    import fcntl  # which Windows lacks, where Spark still runs

    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _plain_place() -> Path:
    for place in _PLAIN_PLACES:
        if os.access(place, os.W_OK | os.X_OK):
            return Path(place)
    raise OutfoldError(
        f"the embedded engine cannot work in {tempfile.gettempdir()}, and /tmp is not writable. "
        "Set TMPDIR to a short path of letters, digits and _.-=/"
    )
