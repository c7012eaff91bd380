import csv
import errno
import io

import pandas as pd
import pytest

from pacutils.cli import main
from pacutils.experiments import RunSettings
from pacutils.experiments.data import load_digits, loaders
from pacutils.experiments.plan.definitions import experiment_cells
from pacutils.experiments.plan.own import OwnPlan
from pacutils.experiments.records import shipped
from pacutils.experiments.records.store import RecordStore
from pacutils.experiments.runner.requests import Request, remember
from tests.experiments.invented import FINGERPRINT, diverged, fill, invent, play
from tools.ship_records import ship


@pytest.fixture
def pacutils(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PACUTILS_RESULTS", "mine")
    monkeypatch.setattr(shipped, "SHIPPED_FOLDER", tmp_path / "package")
    monkeypatch.setattr(loaders, "official_archive", lambda: pytest.fail("CIFAR-10 was fetched"))

    def call(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return ended.value.code, *capsys.readouterr()

    return call


def test_a_dry_run_lists_runs_and_time_without_data_or_files(pacutils, tmp_path, monkeypatch):
    monkeypatch.setattr("pacutils.experiments.runner.sitting.memory_of", lambda device: 1e12)
    line = "run estimator-settings --scale paper --arm baseline --arm jh-50-4 --dry-run"
    status, output, _ = pacutils(f"{line} --device cpu --workers 4")
    *runs, total, basis = output.splitlines()
    assert (status, len(runs)) == (0, 24)
    assert runs[-1].endswith("long schedule: learning_rate=best strength=best seed=2")
    assert "24 to go: roughly" in total
    assert total.endswith("days on 4 cores.")
    assert "forecast, from one step timed on this CPU" in basis
    assert list(tmp_path.iterdir()) == []


def test_a_dry_run_says_what_gpu_to_rent_on_a_machine_without_one(pacutils, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    options = "--device cuda --bfloat16 --compile cuda-graph --dry-run"
    status, output, errors = pacutils(f"run estimator-settings --scale full {options}")
    assert (status, "GB of memory" in errors) == (0, True)
    assert "on 1 GPU.\nThis is a forecast" in output


@pytest.mark.parametrize("command", ["run controls", "train"])
def test_too_little_memory_is_an_error_before_training(pacutils, monkeypatch, tmp_path, command):
    monkeypatch.setattr("pacutils.experiments.runner.devices.memory_of", lambda device: 5e8)
    status, output, errors = pacutils(f"{command} --scale smoke")
    assert (status, output, list(tmp_path.rglob("*.pt"))) == (1, "", [])
    assert "needs about 1.0 GB of memory, but the device cpu has 0.5 GB" in errors


def test_a_time_limit_too_short_for_anything_says_so(pacutils):
    status, output, errors = pacutils("run controls --scale smoke --arm baseline --minutes 1e-9")
    assert (status, "Not yet complete (1 of 1 cells)" in output) == (0, True)
    assert "0 runs finished, 4 to go" in errors.splitlines()[-1]
    assert "allow more minutes" in errors


def test_a_dry_run_leaves_out_finished_runs_but_not_shipped_ones(pacutils, tmp_path):
    fill(tmp_path / "book", "weights")
    ship(tmp_path / "book", "desk")
    assert "0 runs finished, 30 to go" in pacutils("run weights --scale desk --dry-run")[1]
    digits = load_digits().fingerprint
    make = lambda settings: invent(settings, data_fingerprint=digits)  # noqa: E731
    fill(tmp_path / "mine", "controls", "smoke", make, arms=["baseline"])
    _, output, _ = pacutils("run controls --scale smoke --arm baseline --arm sam --dry-run")
    assert "4 runs finished, 4 to go" in output
    assert "baseline" not in output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run weights", "Choose --scale"),
        ("run figure-5 --scale smoke", "The experiments are"),
        ("run weights --scale huge", "scale must be one of"),
        ("run weights --scale smoke --arm sam", "choose from baseline"),
        ("run weights --scale smoke --slurm-option account=lab", "need --slurm"),
        ("run weights --scale smoke --slurm gpu --slurm-option lab", "NAME=VALUE"),
        ("run weights --scale smoke --slurm gpu --slurm-minutes 1", "at least 5 minutes"),
        ("run weights --scale smoke --slurm gpu", "not on the PATH"),
        ("run weights --scale desk --data nowhere.tar --dry-run", "nowhere.tar does not exist"),
        ("run weights --scale smoke --device cpu --compile cuda-graph --dry-run", "need a GPU"),
        ("run weights --scale smoke --estimator jet", "estimator of its own"),
        ("report figure-5", "The experiments are"),
        ("report --results nowhere", "not a results folder"),
        ("report --results nowhere --shipped", "not both"),
        ("report --shipped", "no records to report"),
    ],
)
def test_a_mistake_gets_one_line(pacutils, monkeypatch, line, message):
    monkeypatch.setenv("PATH", "")
    status, output, errors = pacutils(line)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert message in errors


def test_csv_has_one_row_for_every_run(pacutils, tmp_path):
    records = fill(tmp_path / "mine", "controls", arms=["jh"])
    RecordStore(tmp_path / "mine").save(invent(RunSettings.at_scale("smoke"), revision=0))
    table = pd.read_csv(io.StringIO(pacutils("report --csv")[1]), dtype={"key": str})
    required = "scale data noise batch_size epochs weights estimator probes sub_batch_size strength"
    assert {*required.split(), "learning_rate", "seed", "validation_accuracy"} < set(table)
    assert {"train_J", "gap_difference@0.01"} < set(table)
    assert len(table) == len(records) + 1
    accuracies = table.set_index("key")["test_accuracy"]
    assert all(accuracies[r.key] == pytest.approx(r.test_accuracy) for r in records.values())
    assert len(pacutils("report controls --csv")[1].splitlines()) == 1 + len(records)
    assert not (tmp_path / "report").exists()


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1"])
def test_a_name_is_no_formula_in_the_csv(pacutils, tmp_path, name):
    RecordStore(tmp_path / "mine").save(invent(RunSettings.at_scale("smoke"), data_name=name))
    [row] = csv.DictReader(io.StringIO(pacutils("report --csv")[1]))
    assert (row["data"], row["gap_train@0.01"]) == (f"'{name}", "-0.01")


def test_a_cell_never_pools_two_precisions(pacutils, tmp_path):
    def make(settings):
        return invent(settings, environment={"device": "cpu", "bfloat16": settings.seed == 2})

    fill(tmp_path / "mine", "controls", "smoke", make, arms=["baseline"])
    half, full = pacutils("report controls")[1].split("\n\n")
    assert ("bfloat16" in half, "bfloat16" in full) == (True, False)
    assert all("\n  baseline, batch size 256" in table for table in (half, full))
    table = pd.read_csv(io.StringIO(pacutils("report --csv")[1]))
    assert list(table["precision"] == "bfloat16") == list(table["seed"] == 2)


def test_a_report_has_the_seeds_batch_sizes_and_estimator_of_a_run(pacutils, tmp_path, monkeypatch):
    def train(settings, dataset, **options):
        return invent(settings, data_fingerprint=dataset.fingerprint, data_name=dataset.name)

    monkeypatch.setattr("pacutils.experiments.training.loop.train", train)
    monkeypatch.setattr("pacutils.cli.report._save", lambda *arguments: None)
    choices = "--seeds 5 --batch-size 100 --estimator reverse"
    table = pacutils(f"run controls --scale smoke {choices}")[1]
    assert "reverse estimator" in table and "Not yet complete" not in table
    assert pacutils("report controls")[1] == table
    (request,) = tmp_path.glob("mine/requests/*")
    request.write_text("{")
    _, output, errors = pacutils(f"report controls {choices}")
    assert (output, f"{request.name} is damaged" in errors) == (table, True)


def test_a_report_keeps_data_sets_apart_and_goes_on_past_a_damaged_record(
    pacutils, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    fill(tmp_path / "mine", "controls", arms=["baseline"])
    other = invent(RunSettings.at_scale("desk"), data_name="other data", data_fingerprint="f" * 16)
    RecordStore(tmp_path / "mine").save(other)
    (tmp_path / "mine/runs/broken.json").write_text("{")
    status, output, errors = pacutils("report controls --output=~/figures")
    assert status == 0
    first, second = output.split("\n\n")
    assert "invented data" in first
    cells = len(experiment_cells("controls", "desk"))
    assert f"Not yet complete ({cells - 1} of {cells} cells)" in first
    assert "other data" in second
    assert f"Not yet complete ({cells} of {cells} cells)" in second
    assert "broken.json is damaged" in errors
    (folder,) = (tmp_path / "figures").iterdir()
    assert len(list(folder.glob("controls*.png"))) == 4
    assert list(pd.read_csv(folder / "controls.csv")["arm"]) == ["baseline"]


def test_the_comparison_is_drawn_against_its_cost(pacutils, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *given, **options: None)
    fill(tmp_path / "mine", "comparison", "smoke", arms=["baseline"])
    assert pacutils("report comparison")[0] == 0
    assert list(tmp_path.glob("report/*/comparison-cost.png"))


def test_the_books_records_are_reported_only_on_request(pacutils, tmp_path):
    fill(tmp_path / "book", "controls", arms=["baseline"])
    ship(tmp_path / "book", "desk")
    for line in ("report --csv", "report"):
        status, output, errors = pacutils(line)
        assert (status, output, "--shipped" in errors) == (1, "", True)
    assert len(pacutils("report --csv --shipped")[1].splitlines()) == 1 + 5


@pytest.fixture
def report(pacutils, monkeypatch):
    """The words of each printed line of a report, which draws nothing."""
    monkeypatch.setattr("pacutils.cli.report._save", lambda *arguments: None)
    return lambda name: [line.split() for line in pacutils(f"report {name}")[1].splitlines()]


def test_a_report_has_each_arms_paired_difference_from_the_baseline(report, tmp_path):
    def make(settings):
        if settings.sam_radius and settings.seed:
            return diverged(settings)
        # Seeds lie far apart, so only a paired interval is narrow.
        level, gain = (
            0.4 + 0.1 * settings.seed,
            0.01 * (settings.seed + 2) * bool(settings.strength),
        )
        return invent(settings, test_accuracy=level + gain, best_test_accuracy=level - gain)

    fill(tmp_path / "mine", "controls", "smoke", make, arms=["baseline", "jh", "sam"])
    jh, sam = (
        [line[4:] for line in report("controls") if line[0] == arm][-1] for arm in ("jh", "sam")
    )
    assert " ".join(jh) == "+3.00 (+0.52 to +5.48) -3.00 (-5.48 to -0.52)"
    assert sam == ["diverged", "diverged"]


@pytest.mark.parametrize("scale", ["smoke", "full"])
def test_a_schedule_is_reported_if_it_was_run_and_no_run_is_listed_twice(report, tmp_path, scale):
    def schedules():
        return [line[2] for line in report("batch-size") if line[0] == "baseline"]

    fill(tmp_path / "mine", "batch-size", scale, arms=["baseline"], schedules=["fixed"])
    sizes = len(schedules())
    assert set(schedules()) == {"fixed"}
    fill(tmp_path / "mine", "batch-size", scale, arms=["baseline"], schedules=["long"])
    assert schedules() == ["fixed"] * sizes + ["long"] * (sizes - 1)


def test_a_report_of_own_code_has_its_gain_whatever_the_options_and_skips_what_never_ran(
    report, tmp_path
):
    own = OwnPlan(network="mine:build@0123", penalty="mine:penalty@4567")
    request = Request("label-noise", "smoke", batch_sizes=[64], own=own)
    for record in play(request.cells()).values():
        RecordStore(tmp_path / "mine").save(record)
    remember(request, request.cells(), tmp_path / "mine", FINGERPRINT)
    for options in ("", "label-noise --batch-size 64", "label-noise --seeds 2"):
        rows = [line for line in report(options) if line[:2] == ["penalty", "64"]]
        assert ["to" in row for row in rows] == [False, True]
    assert ["Choice", "of"] not in [line[:2] for line in report("")]


def test_a_figure_that_cannot_be_written_leaves_the_earlier_one(pacutils, tmp_path, monkeypatch):
    def fill_the_disk(self, stream, **options):
        stream.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fill_the_disk)
    fill(tmp_path / "mine", "controls", "smoke", arms=["baseline"])
    earlier = tmp_path / "report" / f"smoke-{FINGERPRINT[:8]}" / "controls.png"
    earlier.parent.mkdir(parents=True)
    earlier.write_bytes(b"whole")
    status, _, errors = pacutils("report controls")
    assert (status, "No space left" in errors, earlier.read_bytes()) == (1, True, b"whole")
    assert not list(earlier.parent.glob(".*"))


@pytest.mark.parametrize(("have", "need"), [(16, 8.8), (8, 5.3)])
def test_workers_keep_freed_memory_only_where_it_fits(pacutils, monkeypatch, have, need):
    monkeypatch.setattr("pacutils.experiments.runner.sitting.memory_of", lambda device: have * 1e9)
    errors = pacutils("run batch-size --scale full --device cpu --dry-run")[2]
    assert float(errors.partition("about ")[2].split()[0]) == pytest.approx(need, rel=0.15)
