"""Executors give the single-process results. The cluster is a real scheduler with two workers, on loopback."""

import itertools
import multiprocessing
import os
import signal
import socket
import sys
from concurrent.futures import Executor, InterpreterPoolExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from distributed.comm import CommClosedError
from PIL import Image

import viewfold
from tests.support.synthetic import create_unseen_views, create_views
from viewfold import InputError, View
from viewfold.cli import main
from viewfold.core.cluster import connect_cluster
from viewfold.core.executors import map_in_parallel
from viewfold.methods.default import sampling

NAMES = ("van", "red mug")


@contextmanager
def start_cluster(worker_count):
    # With no dashboard, the scheduler's port for health checks is still 8787 unless it is given another.
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with start_cluster(2) as client:
        yield client


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    """Change to a directory that is not the workers' working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def queries():
    """Relative paths, of which one is missing and one is truncated; a View; and an array."""
    views = create_unseen_views(*NAMES, "kitchen chair")
    paths = [f"{index}.png" for index in range(len(views))]
    for path, view in zip(paths, views, strict=True):
        Image.fromarray(view.image).save(path)
    Path(paths[5]).unlink()
    Path(paths[9]).write_bytes(Path(paths[9]).read_bytes()[:200])
    return [*paths, View(Path(paths[0]), box=(2, 2, 90, 90)), views[1].image]


@pytest.fixture
def manifest():
    rows = ["image,instance,azimuth_deg"]
    for index, view in enumerate(create_views(*NAMES)):
        Image.fromarray(view.image).save(f"view{index}.png")
        rows.append(f"view{index}.png,{view.instance},{view.azimuth_deg}")
    Path("views.csv").write_text("\n".join(rows))
    return "views.csv"


@pytest.fixture
def run_cli(capsys):
    def run_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(arguments))
        return exit_info.value.code, *(text.splitlines() for text in capsys.readouterr())

    return run_cli


def serialise_model(model):
    model.save("saved.viewfold")
    return Path("saved.viewfold").read_bytes()


def get_worker_pid(client):
    return min(client.run(os.getpid).values())


def count_tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def test_cluster_gives_single_process_answers_and_errors(client, model, queries):
    answers = model.predict(queries, executor=client)
    assert answers == model.predict(queries)
    assert [row for row, answer in enumerate(answers) if answer.error] == [5, 9]


def test_killed_worker_changes_no_answer(client, model, queries):
    tasks = [([View(queries[row % 5])],) for row in range(40)]  # Far more tasks than are prefetched.
    answers = map_in_parallel(lambda views: model.predict(views)[0].azimuth_deg, tasks, client)
    first = next(answers)
    os.kill(get_worker_pid(client), signal.SIGKILL)
    assert [first, *answers] == [model.predict(views)[0].azimuth_deg for (views,) in tasks]
    client.wait_for_workers(2)


def test_fit_gives_single_process_bytes_and_progress_despite_killed_worker(client, manifest, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_SIZE", 24)  # So that half of the views are streamed.
    pids_to_kill = [get_worker_pid(client)]
    counts = []

    def record_progress(step, done, total):
        if step == "Reading views":
            counts.append(done)
        if counts[-1] >= sampling.MAX_SAMPLE_SIZE and pids_to_kill:
            os.kill(pids_to_kill.pop(), signal.SIGKILL)

    model = viewfold.fit(manifest, executor=client, progress=record_progress)
    assert serialise_model(model) == serialise_model(viewfold.fit(manifest))
    assert not pids_to_kill
    assert counts == sorted(counts)
    assert counts[-1] == 48
    client.wait_for_workers(2)


def test_lambda_and_rotation_model_are_sent_to_workers(client):
    views = [View(view.image, view.instance, None, view.azimuth_deg, 25, 0) for view in create_views("van")]
    model = viewfold.fit(views, features=lambda crop: crop[::16, ::16], method="nearest", executor=client)
    answers = model.predict(views, executor=client)
    assert answers == model.predict(views)
    assert answers[0].quaternion_wxyz


def test_unreadable_training_view_raises_single_process_error(client, manifest):
    Path("view30.png").write_bytes(b"not an image")
    for executor in (None, client):
        with pytest.raises(InputError, match=r"^views\.csv, row 32: .*view30\.png"):
            viewfold.fit(manifest, method="nearest", executor=executor)


def test_file_missing_only_on_workers_stops_the_job(client, model):
    Image.fromarray(create_views("van")[0].image).save("van.png")
    Path("local.png").symlink_to("/proc/self/cwd/van.png")
    if not Path("local.png").exists():
        pytest.skip("needs a path that differs between processes")
    for method in (model.predict, model.describe):
        with pytest.raises(InputError, match=r"a worker fails .*local\.png.*same paths"):
            method(["local.png"], executor=client)


def test_worker_without_viewfold_is_named(client, model, queries):
    module = map_in_parallel.__module__
    client.run(lambda: __import__(module) and None)
    client.run(lambda: sys.modules.update({"hidden": sys.modules[module], module: None}))
    try:
        with pytest.raises(InputError, match=r"the worker tcp://127\.0\.0\.1.*install viewfold"):
            model.predict(queries, executor=client)
    finally:
        client.run(lambda: sys.modules.update({module: sys.modules.pop("hidden")}))


def test_connection_lost_while_fetching_a_result_stops_the_job(client, monkeypatch):
    async def fail(*arguments, **options):
        raise CommClosedError

    monkeypatch.setattr(client.scheduler, "gather", fail, raising=False)
    with pytest.raises(InputError, match="connection to the cluster was lost"):
        next(map_in_parallel(len, [([],)], client))


def test_commands_print_the_same_on_a_cluster(client, run_cli, manifest):
    for command in (
        ("fit", manifest, "-o", "m", "--method", "hma"),
        ("predict", "m", manifest, "missing.png", "--json"),
        ("evaluate", manifest, "--methods", "nearest", "--json"),
        ("evaluate", manifest, "--model", "m", "--json"),
    ):
        task_count = count_tasks(client)
        status, lines, errors = run_cli(*command, "--cluster", client.scheduler.address)
        assert count_tasks(client) > task_count
        content = Path("m").read_bytes()
        expected_status, expected_lines, expected_errors = run_cli(*command)
        assert (status, errors, content) == (expected_status, expected_errors, Path("m").read_bytes())
        assert command[0] == "fit" or lines == expected_lines


def test_address_without_scheduler_is_rejected(client):
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        for address in (
            "",
            "127.0.0.1:port",
            "ftp://127.0.0.1:1",
            f"127.0.0.1:{silent_server.getsockname()[1]}",
            min(client.nthreads()),  # A worker.
            f"127.0.0.1:{client.cluster.scheduler.http_server.port}",
        ):
            rejection = pytest.raises(InputError, match=r"^[^\n]*`dask scheduler` printed[^\n]*$")
            with rejection, connect_cluster(address, connect_timeout_s=0.3):
                pass


def test_scheduler_without_workers_is_rejected():
    rejection = pytest.raises(InputError, match=r"^[^\n]*dask worker tcp://[^\n]*$")
    with start_cluster(0) as idle, rejection, connect_cluster(idle.scheduler.address, worker_timeout_s=0.1):
        pass


def test_unusable_cluster_option_prints_one_line(run_cli, manifest, monkeypatch):
    def get_error(address):
        status, lines, [error] = run_cli("fit", manifest, "-o", "m", "--cluster", address)
        assert (status, lines) == (2, [])
        return error

    assert "`dask scheduler` printed" in get_error("")
    assert "`dask scheduler` printed" in get_error("127.0.0.1:port")
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "viewfold[cluster]" in get_error("127.0.0.1:port")


def test_thread_and_process_pools_give_the_same_answers(model, queries):
    for pool in (ThreadPoolExecutor(2), ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))):
        with pool:
            assert model.predict(queries, executor=pool) == model.predict(queries)


def kill_process(views):
    os.kill(os.getpid(), signal.SIGKILL)


def test_dead_pool_worker_stops_the_job():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.raises(InputError, match="a worker died"):
        next(map_in_parallel(kill_process, [([],)], pool))


class RecordingExecutor(Executor):
    """One worker process, which is replaced after 20 tasks. It records the size of each message."""

    _max_workers = 2

    def __init__(self):
        self.message_sizes = []
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=20)

    def submit(self, function, *arguments):
        self.message_sizes.append(sum(len(argument or "") for argument in arguments))
        return self.pool.submit(function, *arguments)

    def shutdown(self, wait=True):
        self.pool.shutdown()


def test_endless_stream_is_prefetched_and_job_is_resent_only_after_cache_miss():
    payload = bytes(10_000)
    counter = itertools.count()
    tasks = (([], index) for index in counter)
    with RecordingExecutor() as executor:
        results = map_in_parallel(partial(get_last, payload), tasks, executor)
        assert list(itertools.islice(results, 30)) == list(range(30))
        results.close()
    assert next(counter) <= 30 + 6
    assert 2 < sum(size > len(payload) for size in executor.message_sizes) <= 2 + 6


def get_last(*arguments):
    return arguments[-1]


def test_endless_stream_of_queries_is_answered_lazily(model):
    image = create_views("van")[0].image
    counter = itertools.count()
    with ThreadPoolExecutor(1) as pool:
        answers = model.answers((image for _ in counter), executor=pool)
        assert {answer.instance for answer in itertools.islice(answers, 200)} == {"van"}
        answers.close()
    assert next(counter) <= 3 * 512  # Three tasks for the one worker.


def test_unpicklable_function_is_rejected():
    with pytest.raises(InputError, match="cannot be sent"):
        next(map_in_parallel(lambda views: 0, [([],)], Executor()))


def test_unsupported_executor_is_rejected():
    with pytest.raises(InputError, match="Executor or a Dask Client"):
        next(map_in_parallel(len, [([],)], "a scheduler's address"))
    with InterpreterPoolExecutor(1) as pool, pytest.raises(InputError, match="InterpreterPoolExecutor"):
        next(map_in_parallel(len, [([],)], pool))
