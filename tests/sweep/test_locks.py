"""A disk without file locks."""

import errno
import fcntl

import pytest

from tftexp import InputError
from tftexp.files import is_locked, lock_file
from tftexp.runner.sweep.storage import open_storage


def test_without_flock_no_lock_goes_stale_and_sqlite_is_refused(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    killed = lock_file(tmp_path / "lock", "a sweep")
    killed.__enter__()
    with lock_file(tmp_path / "lock", "a sweep"):
        assert not is_locked(tmp_path / "lock")
    with pytest.raises(InputError, match=r"has no file locks.*PostgreSQL"), open_storage("sqlite:///study.db", "a"):
        pass
