import os
import stat
import threading

import pytest

from viewfold.io import atomic


@pytest.mark.skipif(os.name != "posix", reason="It checks permission bits.")
def test_lock_is_open_to_other_users_and_a_wait_is_reported(tmp_path, monkeypatch):
    is_reported = threading.Event()
    monkeypatch.setattr(atomic, "_SILENT_WAIT_S", 0)
    monkeypatch.setattr(atomic.logging.getLogger("viewfold"), "warning", lambda *_: is_reported.set())

    def edit_model():
        with atomic.lock_file(tmp_path / "a.viewfold"):
            pass

    with atomic.lock_file(tmp_path / "a.viewfold"):
        [lock_path] = tmp_path.iterdir()
        assert stat.S_IMODE(lock_path.stat().st_mode) == 0o666
        (thread := threading.Thread(target=edit_model)).start()
        assert is_reported.wait(60)
    thread.join()
