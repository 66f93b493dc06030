"""Killed processes, full disks, closed pipes and concurrent writers lose no data and print no traceback."""

import os
import signal
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import (
    assert_answers_close,
    create_unseen_views,
    create_views,
    fit_descriptor_model,
    render_image,
    save_and_load,
)
from viewfold import InputError
from viewfold.core.poses import CIRCLE
from viewfold.io.atomic import lock_file, write_atomically
from viewfold.io.images import write_image
from viewfold.io.outputs import check_outputs_are_not_inputs
from viewfold.io.video_writer import open_video_writer

resource = pytest.importorskip("resource", reason="these faults need POSIX signals and resource limits")


def start_python(code, *arguments, **options):
    """Start a process with pipes for stdout and stderr."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], **options)


def run_as_command(body, **options):
    """Return the exit status and the stderr lines of a CLI command with this body."""
    code = f"""
import os, signal, sys, time
from viewfold.cli.console import print_line
from viewfold.cli.exit_status import run_command
signal.signal(signal.SIGINT, signal.default_int_handler)  # Even if the tests run in the background.
def press_ctrl_c(): signal.raise_signal(signal.SIGINT)
def command():
    {body}
sys.exit(run_command(command))"""
    process = start_python(code, **options)
    errors = process.communicate(timeout=60)[1]
    return process.returncode, errors.splitlines()


@pytest.mark.parametrize(
    "body",
    [
        "press_ctrl_c()",
        "try: press_ctrl_c()\n    except KeyboardInterrupt: raise ImportError('as an extension module would')",
        "type('Finalised', (), {'__del__': lambda _: press_ctrl_c()})(); [time.sleep(0.01) for _ in range(3000)]",
    ],
    ids=["raised", "converted", "unraisable"],
)
def test_ctrl_c_exits_without_output(body):
    assert run_as_command(body) == (130, [])


def test_closed_stdout_prints_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    assert run_as_command("print_line('lost')", stdout=writer) == (141, [])
    os.close(writer)
    assert run_as_command("print_line('lost')", preexec_fn=lambda: os.close(1)) == (0, [])


def test_full_disk_and_memory_error_print_one_line_but_bug_prints_traceback(tmp_path):
    with (tmp_path / "answers").open("w") as file:
        status, [line] = run_as_command(
            "print_line('lost')", stdout=file, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2, 2))
        )
    assert status == 2 and "free space" in line
    status, [line] = run_as_command("bytearray(2**60)")
    assert status == 2 and "memory" in line
    assert run_as_command("1 / 0")[1][-1].startswith("ZeroDivisionError")


def assert_rejected_on_full_disk(write):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(InputError, match="free space"):
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_full_disk_preserves_existing_files_and_creates_none(tmp_path, model):
    def record_video(path):
        with open_video_writer(path, 10) as write:
            for azimuth in range(0, 360, 15):
                write(render_image("van", azimuth))

    original = {tmp_path / name: b"original" for name in ("parts.viewfold", "van.png")}
    for path, content in original.items():
        path.write_bytes(content)
    assert_rejected_on_full_disk(lambda: model.save(tmp_path / "parts.viewfold"))
    assert_rejected_on_full_disk(lambda: write_image(tmp_path / "van.png", render_image("van", 0)))
    assert_rejected_on_full_disk(lambda: record_video(tmp_path / "van.mp4"))
    assert_rejected_on_full_disk(lambda: record_video(tmp_path / "van.avi"))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original


def test_killed_writer_leaves_complete_file_and_releases_lock(tmp_path):
    code = """
import sys
from viewfold.io.atomic import lock_file, write_atomically
while True:
    for byte in (b"a", b"b"):
        with lock_file(sys.argv[1]):
            write_atomically(sys.argv[1], byte * 2**21)
            print(flush=True)"""
    for delay_s in (0, 0.002, 0.005, 0.011):
        with start_python(code, tmp_path / "model") as writer:
            writer.stdout.readline()
            time.sleep(delay_s)
            writer.kill()
        assert writer.returncode == -signal.SIGKILL
        assert (tmp_path / "model").read_bytes() in (b"a" * 2**21, b"b" * 2**21)


def test_lock_is_exclusive_although_each_holder_deletes_it(tmp_path):
    code = """
import pathlib, sys
from viewfold.io.atomic import lock_file, write_atomically
path = pathlib.Path(sys.argv[1])
print(flush=True)
sys.stdin.readline()
for _ in range(150):
    with lock_file(path), lock_file(path):
        write_atomically(path, path.read_bytes() + b".", is_synced=False)"""
    (tmp_path / "count").touch()
    (tmp_path / "link").symlink_to("count")
    writers = [start_python(code, tmp_path / name, stdin=subprocess.PIPE) for name in ("count", "count", "link")]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    assert [writer.communicate(timeout=120)[1] for writer in writers] == [""] * 3
    assert (tmp_path / "count").stat().st_size == 450
    assert len(list(tmp_path.iterdir())) == 2


def test_concurrent_edits_are_all_applied(tmp_path):
    def remove_instance(name):
        viewfold.edit(path, lambda model: time.sleep(0.05) or viewfold.remove(model, name))

    fit_descriptor_model(CIRCLE).save(path := tmp_path / "model")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(remove_instance, fit_descriptor_model(CIRCLE).label_map.instances[:4]))
    assert viewfold.load(path).label_map.instances == fit_descriptor_model(CIRCLE).label_map.instances[4:]


def test_save_waits_for_the_lock(tmp_path):
    saver = threading.Thread(target=fit_descriptor_model(CIRCLE).save, args=[tmp_path / "model"])
    with lock_file(tmp_path / "model"):
        saver.start()
        saver.join(0.3)
        assert not (tmp_path / "model").exists()
    saver.join()
    assert (tmp_path / "model").exists()


def test_file_mode_is_preserved(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    write_atomically(path, b"new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    (path := tmp_path / "model").touch(0o444)
    monkeypatch.setattr(os, "access", lambda file, _: file.stat().st_mode & stat.S_IWUSR)  # Root may write anything.
    with pytest.raises(InputError, match="read-only"):
        write_atomically(path, b"new")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_output_linked_to_input_is_rejected(tmp_path, link):
    (tmp_path / "input").touch()
    link(tmp_path / "input", tmp_path / "output")
    with pytest.raises(InputError, match="output: is an input"):
        check_outputs_are_not_inputs(
            [tmp_path / "new", tmp_path / "output"], [None, np.zeros(3), "no\0file", str(tmp_path / "input")]
        )


def test_model_is_thread_safe(model, tmp_path):
    views = create_unseen_views("van")
    jobs = [
        lambda model: model.predict(views),
        lambda model: [model.predict(view) for view in views],
        lambda model: list(viewfold.track(model, views)),
        lambda model: model.render("van", 40),
    ]
    loaded_model = save_and_load(model, tmp_path)  # Nothing is cached in it yet.
    barrier = threading.Barrier(12)

    def run_job(job):
        barrier.wait()
        return job(loaded_model)

    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(run_job, jobs * 3))
    for actual, expected in zip(results, [job(model) for job in jobs] * 3, strict=True):
        assert_same = np.testing.assert_array_equal if isinstance(expected, np.ndarray) else assert_answers_close
        assert_same(actual, expected)


def test_model_bytes_are_independent_of_view_order(lone_model, tmp_path):
    lone_model.save(tmp_path / "first")
    viewfold.fit(create_views("van")[::-1]).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
