"""``pacutils run`` with real processes, and the things that go wrong to them."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from pacutils.experiments import Execution, run_experiment
from pacutils.experiments.analysis.survey import readable_records
from pacutils.experiments.plan.definitions import experiment_cells
from pacutils.experiments.records.store import RecordStore
from pacutils.experiments.runner.runner import complete_cells
from pacutils.experiments.runner.slurm import SubmititPool
from pacutils.experiments.runner.workspace import Workspace
from pacutils.experiments.training import loop

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="needs process groups and signals"),
]

PATIENCE = 600
COMMAND = ["run", "controls", "--scale", "smoke", "--arm", "baseline", "--workers", "1"]


def run_here(folder):
    return run_experiment("controls", scale="smoke", arms=["baseline"], results=folder)


def outcomes(folder):
    """Return all that the folder's records hold but times and machines."""
    records, problems = readable_records(folder)
    assert problems == []
    return {r.key: replace(r, wall_seconds=0, cpu_seconds=0, environment={}) for r in records}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    assert len(run_here(folder).records) == 4
    return folder


@pytest.fixture
def half_done(undisturbed, tmp_path):
    """A results folder in which the tuning is finished, and two repeats are left."""
    store = RecordStore(tmp_path / "results")
    for record in readable_records(undisturbed)[0]:
        if record.settings.seed == 0:
            store.save(record)
    return store


@pytest.fixture
def launch():
    """Starts runners, each in a process group of its own, and leaves none behind."""
    runners = []

    def start(folder, prelude="pass", *options):
        program = f"{prelude}; from pacutils.cli import main; main()"
        # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
        program = f"import signal; signal.signal(2, signal.default_int_handler); {program}"
        command = [
            sys.executable,
            "-B",
            "-c",
            program,
            *COMMAND,
            *options,
            "--results",
            str(folder),
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        runners.append(subprocess.Popen(command, start_new_session=True, **pipes))
        return runners[-1]

    yield start
    for runner in runners:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(runner.pid, signal.SIGKILL)
        runner.communicate()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def worker_of(runner):
    """The runner's other children track its semaphores."""
    children = psutil.Process(runner.pid).children()
    (worker,) = (each for each in children if "popen_loky" in " ".join(each.cmdline()))
    return worker


def freeze_in_mid_run(runner, store):
    """Stop the worker while it has a checkpoint and no record, and return it."""

    def unfinished():
        assert runner.poll() is None, runner.communicate()
        checkpoints = (store.folder / "checkpoints").glob("*.pt")
        return any(not store.record_path(path.stem).exists() for path in checkpoints)

    while True:
        wait_until(unfinished)
        worker = worker_of(runner)
        worker.suspend()
        wait_until(lambda worker=worker: worker.status() == psutil.STATUS_STOPPED)
        if unfinished():
            return worker
        worker.resume()


def test_after_kill_9_the_run_resumes_to_the_same_bits(launch, half_done, undisturbed, monkeypatch):
    runner = launch(half_done.folder)
    worker = freeze_in_mid_run(runner, half_done)
    os.killpg(runner.pid, signal.SIGKILL)
    wait_until(lambda: is_gone(worker))
    left = 4 - len(half_done.keys())
    epochs, advance = [], loop.Run.advance
    monkeypatch.setattr(loop.Run, "advance", lambda run: epochs.append(1) or advance(run))
    results = run_here(half_done.folder)
    assert len(epochs) < left * results.summary["epochs"].item()
    assert outcomes(half_done.folder) == outcomes(undisturbed)
    assert list((half_done.folder / "checkpoints").iterdir()) == []


def test_a_time_limit_ends_a_stuck_worker_and_the_next_call_goes_on(
    launch, half_done, undisturbed, tmp_path
):
    # The runner's clock jumps past the limit once the file exists.
    late = tmp_path / "late"
    clock = (
        "import os, time; real = time.monotonic; "
        f"time.monotonic = lambda: real() + 7200 * os.path.exists({str(late)!r})"
    )
    runner = launch(half_done.folder, clock, "--minutes", "60")
    worker = freeze_in_mid_run(runner, half_done)
    late.touch()
    table, errors = runner.communicate(timeout=PATIENCE)
    assert (runner.returncode, worker.is_running()) == (0, False)
    left = 4 - len(half_done.keys())
    assert f"finished, {left} to go" in errors.partition("Stopped at the time limit")[2]
    assert "The same command goes on" in errors
    assert "Not yet complete (1 of 1 cells)" in table
    run_here(half_done.folder)
    assert outcomes(half_done.folder) == outcomes(undisturbed)


def test_a_worker_does_not_outlive_a_killed_runner(launch, tmp_path):
    runner = launch(tmp_path)
    wait_until(lambda: list(tmp_path.glob("locks/*")))
    worker = worker_of(runner)
    runner.kill()
    wait_until(lambda: is_gone(worker))
    assert RecordStore(tmp_path).keys() == []


def test_ctrl_c_leaves_no_orphan_and_no_traceback(launch, half_done):
    runner = launch(half_done.folder)
    worker = freeze_in_mid_run(runner, half_done)
    os.killpg(runner.pid, signal.SIGINT)
    _, errors = runner.communicate(timeout=PATIENCE)
    assert runner.returncode == 130
    assert "Traceback" not in errors
    assert not worker.is_running()
    assert list((half_done.folder / "checkpoints").glob("*.pt"))


def test_a_crashed_worker_is_replaced(launch, half_done, undisturbed):
    runner = launch(half_done.folder)
    freeze_in_mid_run(runner, half_done).kill()
    _, errors = runner.communicate(timeout=PATIENCE)
    assert runner.returncode == 0
    assert "its worker died; starting it again" in errors
    assert outcomes(half_done.folder) == outcomes(undisturbed)


def test_a_full_disk_loses_nothing(launch, half_done, undisturbed):
    before = outcomes(half_done.folder)
    # As on a full disk, a write fails part of the way through.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    runner = launch(half_done.folder, prelude=limit)
    _, errors = runner.communicate(timeout=PATIENCE)
    assert runner.returncode == 1
    assert "Traceback" not in errors
    assert errors.splitlines()[-1].startswith("error: File too large")
    assert outcomes(half_done.folder) == before
    assert list(half_done.folder.rglob("*.tmp")) == []
    run_here(half_done.folder)
    assert outcomes(half_done.folder) == outcomes(undisturbed)


def test_two_runners_share_the_work_of_one_folder(launch, half_done, undisturbed):
    first = launch(half_done.folder)
    worker = freeze_in_mid_run(first, half_done)
    second = launch(half_done.folder)
    # The second finds the frozen run taken, and does the other one.
    assert any("another runner has it" in line for line in second.stderr)
    wait_until(lambda: len(half_done.keys()) == 3)
    written = {path: path.stat().st_ino for path in (half_done.folder / "runs").glob("*.json")}
    worker.resume()
    tables = [runner.communicate(timeout=PATIENCE)[0] for runner in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0)
    assert tables[0] == tables[1] != ""
    assert written == {path: path.stat().st_ino for path in written}
    assert outcomes(half_done.folder) == outcomes(undisturbed)


def test_jobs_of_submitits_local_executor_give_the_same_records(half_done, undisturbed):
    submitit = pytest.importorskip("submitit")
    executor = submitit.LocalExecutor(half_done.folder / "slurm")
    executor.update_parameters(timeout_min=PATIENCE // 60)
    fingerprint = readable_records(undisturbed)[0][0].data_fingerprint
    workspace = Workspace(half_done.folder, None, fingerprint, print, Execution(device="cpu"))
    cells = experiment_cells("controls", "smoke", arms=["baseline"])
    complete_cells(cells, workspace, SubmititPool(executor, print))
    assert outcomes(half_done.folder) == outcomes(undisturbed)
