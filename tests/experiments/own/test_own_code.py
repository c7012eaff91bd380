"""A user's network and penalty, from their names to the report."""

import re
import sys
import textwrap
from dataclasses import replace
from functools import partial
from types import MappingProxyType

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pacutils.cli import main
from pacutils.errors import InputError
from pacutils.experiments import RunSettings, load_model, run_experiment, train
from pacutils.experiments.data import load_digits
from pacutils.experiments.own.code import OwnCode
from pacutils.experiments.plan.definitions import EXPERIMENTS, experiment_cells
from pacutils.experiments.plan.own import OwnPlan
from pacutils.experiments.plan.protocol import assess
from pacutils.experiments.records.store import read_record
from pacutils.experiments.scales import SCALES
from pacutils.regularizer import fold_batchnorm
from tests.experiments.invented import invent, play

SHORT = RunSettings.at_scale("smoke", batch_size=256, epochs=2, sub_batch_size=8, strength=0.01)
PLAIN = replace(SHORT, strength=0)
MINE = """
    import functools, torch
    from torch import nn
    import blocks
    WIDTHS = {"hidden": 16}
    class Net(nn.Module):
        def __init__(self, inputs, classes):
            super().__init__()
            self.body = blocks.dense(inputs, WIDTHS["hidden"], classes)
        def forward(self, x):
            return self.body(x.view(len(x), -1)) * 1.0
    def build(shape, classes, gain=1):
        return Net(shape[0] * shape[1] * shape[2], classes)
    @functools.cache
    def power():
        return 2
    def penalty(model):
        from late import size
        return lambda images: size(model(images)) ** power()
    def unrelated():
        return "a"
"""
FILES = {
    "mine": MINE,
    "blocks": """
        from torch import nn
        def dense(a, b, c):
            return nn.Sequential(nn.Linear(a, b), nn.Tanh(), nn.Linear(b, c))
    """,
    "late": "def size(scores):\n    return scores.abs().mean()\n",
}


@pytest.fixture(scope="module")
def digits():
    return load_digits()


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes a user's modules into the working folder, and returns what changes them."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))

    def change(name, old, new):
        path = tmp_path / f"{name}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    yield change
    for name in FILES:
        sys.modules.pop(name, None)


def names():
    return OwnCode.find(network="mine:build", penalty="mine:penalty").names


def viewing(shape, classes):
    class Viewing(nn.Sequential):
        def forward(self, x):
            x = self[2](self[1](self[0](x)))
            return self[4](self[3](x.view(len(x), -1)))

    layers = nn.Conv2d(shape[0], 2, 3), nn.BatchNorm2d(2), nn.Tanh(), nn.Dropout(0.2)
    return Viewing(*layers, nn.LazyLinear(classes))


def input_gradient(model):
    def penalty(images, labels):
        loss = F.cross_entropy(model(images.requires_grad_()), labels, reduction="sum")
        return torch.autograd.grad(loss, images, create_graph=True)[0].square().sum() / len(images)

    return penalty


@pytest.mark.parametrize(
    ("change", "roles"),
    [
        (("mine", "* 1.0", "* 2.0"), ["network"]),
        (("mine", ": 16", ": 17"), ["network"]),
        (("mine", "gain=1", "gain=2"), ["network"]),
        (("blocks", "Tanh", "ReLU"), ["network"]),
        (("mine", "return 2", "return 3"), ["penalty"]),
        (("late", "mean", "amax"), ["penalty"]),
        (("mine", '"a"', '"b"'), []),
        (("mine", "class Net", "# A comment.\n\nclass Net"), []),
    ],
)
def test_an_edit_changes_the_name_of_what_reaches_it(edit, change, roles):
    before = names()
    edit(*change)
    assert [role for role, name in names().items() if name != before[role]] == roles


def test_a_notebooks_classes_closures_and_tensors_are_part_of_the_name():
    def name(factor="2", closed=1, tensor=0):
        cell = {"__name__": "__main__", "nn": nn, "shift": torch.full((2000,), tensor)}
        code = f"class Net(nn.Linear):\n def forward(self, x): return {factor} * x + shift\n"
        exec(f"{code}make = lambda width: lambda shape, classes: Net(width, classes)", cell)
        return OwnCode.find(network=cell["make"](closed)).names["network"]

    assert name() == name()
    assert len({name(), name(factor="3"), name(closed=2), name(tensor=1)}) == 4


def test_whatever_a_function_holds_is_part_of_its_name():
    def holding(value):
        return OwnCode.find(network=lambda shape, classes: value).names["network"]

    def values():
        yield from (np.sin, np.cos, torch.relu, torch.tanh, F.gelu, F.silu, torch.half, torch.float)
        yield from (re.compile("a"), re.compile("b"), np.zeros(2000), np.eye(1, 2000, 999)[0])
        for number in (1, 2):
            yield from (nn.Softplus(number), partial(F.softplus, beta=number), {number, "a"})
            yield from (MappingProxyType({"a": number}), torch.no_grad()(lambda a=number: a))

    first, again = ([*map(holding, values())] for _ in range(2))
    assert (first, len(set(first))) == (again, len(first))


@pytest.mark.usefixtures("unmeasured")
def test_our_norm_penalty_written_as_ones_own_trains_the_same(digits):
    def norm(model):
        return lambda x: sum(w.square().sum() for w in fold_batchnorm(model, x).weights.values())

    own, ours = train(SHORT, digits, penalty=norm), replace(SHORT, strength=0, norm_penalty=0.01)
    expected, plain = (train(each, digits).curves["validation_loss"] for each in (ours, PLAIN))
    assert own.curves["validation_loss"] == pytest.approx(expected, rel=1e-3)
    assert expected != pytest.approx(plain, rel=1e-2)


@pytest.mark.usefixtures("unmeasured")
def test_a_penalty_acts_through_its_gradient_alone(digits):
    def in_evaluation_mode(model):
        return lambda images: (model(3 * images) + model.eval()(images)).square().mean()

    faint = train(replace(SHORT, strength=1e-30), digits, penalty=in_evaluation_mode)
    strong = train(replace(SHORT, strength=10), digits, penalty=in_evaluation_mode)
    baseline = train(PLAIN, digits).curves["validation_loss"]
    assert faint.curves["validation_loss"] == pytest.approx(baseline, rel=1e-4)
    assert strong.curves["regularizer"][-1] < faint.curves["regularizer"][-1] / 2


def test_dropout_and_a_penalty_with_state_resume_to_the_same_bits(digits, tmp_path):
    class Growing(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.penalty = input_gradient(model)
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, images, labels):
            self.calls += 1
            return self.calls.item() * self.penalty(images, labels)

    def stop(progress):
        raise KeyboardInterrupt

    settings, own = replace(SHORT, augment=True), {"network": viewing, "penalty": Growing}
    whole, state = train(settings, digits, **own), torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt):
        train(settings, digits, **own, checkpoint=tmp_path / "run.pt", progress=stop)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    seen = []
    resumed = train(settings, digits, **own, checkpoint=tmp_path / "run.pt", progress=seen.append)
    assert (len(seen), resumed.curves, resumed.measurements) == (
        1,
        whole.curves,
        whole.measurements,
    )


def test_stored_names_are_never_imported(digits, edit, tmp_path):
    record = train(PLAIN, digits, network="mine.py:build", weights_file="weights.pt")
    (tmp_path / "record.json").write_text(record.to_json())
    del sys.modules["mine"]
    assert read_record(tmp_path / "record.json") == record
    with pytest.raises(InputError, match="pass its function as network="):
        load_model("weights.pt")
    with pytest.raises(InputError, match="never imported"):
        train(record.settings, digits)
    assert "mine" not in sys.modules

    scores = load_model("weights.pt", network="mine:build")(digits.test_images)
    accuracy = (scores.argmax(1).numpy() == digits.test_labels).mean()
    assert accuracy == pytest.approx(record.test_accuracy)
    edit("blocks", "Tanh", "ReLU")
    with pytest.warns(UserWarning, match="whose code differs"):
        load_model("weights.pt", network="mine:build")
    edit("mine", ": 16", ": 17")
    with pytest.raises(InputError, match="do not fit"):
        load_model("weights.pt", network="mine:build")


class Unusual(nn.Linear):
    def forward(self, x):
        return torch.lgamma(super().forward(x.flatten(1)).square() + 2)


def test_a_network_that_the_jet_cannot_follow_is_measured_and_told_what_to_use(digits):
    build = lambda shape, classes: Unusual(64, classes)  # noqa: E731
    with pytest.raises(InputError, match="give the estimator reverse"):
        train(SHORT, digits, network=build)
    record = train(replace(SHORT, estimator="reverse", probes=1), digits, network=build)
    assert record.measurements["test"]["H"] > 0


SHARED = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"network": "absent:build"}, "No module named 'absent'"),
        ({"network": "mine:bild"}, "no attribute 'bild'"),
        ({"network": "mine.build"}, "as module:function"),
        ({"network": "mine:WIDTHS"}, "must be a function"),
        ({"network": SHARED}, "a new one for each run"),
        ({"network": lambda shape, classes: SHARED}, "same weights twice"),
        ({"network": lambda shape, classes: None}, "Module, not None"),
        ({"network": lambda shape: None}, "TypeError"),
        ({"network": lambda shape, classes: nn.Flatten()}, r"\(50, 10\), not .* \(50, 64\)"),
        ({"network": lambda shape, classes: 1 / 0}, r"test_own_code.py, line \d+. ZeroDivision"),
        ({"penalty": lambda model: torch.ones(())}, "must return a function"),
        ({"penalty": lambda model: model}, "tensor of one number"),
        ({"penalty": lambda model: lambda x: model(x).detach().sum()}, "no gradient"),
        ({"penalty": lambda model: lambda x: model(x).log().sum()}, "is nan"),
        ({"arms": ["penalty"]}, "no arm 'penalty'"),
    ],
)
def test_what_cannot_train_is_refused_before_any_run(edit, tmp_path, own, message):
    with pytest.raises(InputError, match=message):
        run_experiment("controls", scale="smoke", results=tmp_path / "results", **own)
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_penalty_has_the_tuning_of_jh_at_its_own_size(name, scale):
    own = OwnPlan("mine:build@0", "mine:penalty@0", {"jh": 0.5, "penalty": 5.0})
    cells = experiment_cells(name, scale, own=own)
    twins = [(cells[index - 1], cell) for index, cell in enumerate(cells) if cell.arm == "penalty"]
    assert twins
    for twin in twins:
        jh, penalty = (
            [run.settings for run in s.tuning + s.repeats]
            for s in (assess(c, {}.get) for c in twin)
        )
        assert {run.network for run in jh + penalty} == {"mine:build@0"}
        assert [run.strength for run in penalty] == pytest.approx(
            [10 * run.strength for run in jh], rel=0.01
        )
        assert [bool(run.penalty) for run in penalty] == [run.has_jh for run in jh]


def test_the_search_follows_a_penalty_far_past_our_grid():
    def make(settings):
        distance = abs(torch.tensor(settings.strength + 1e-9).log10().item() + 1)
        return invent(settings, validation_accuracy=1 / (1 + distance))

    [cell] = experiment_cells("controls", "smoke", arms=["penalty"], own=OwnPlan(penalty="a:b@0"))
    assert assess(cell, play([cell], make).get).repeats[0].settings.strength == 0.1


def test_a_penalty_a_thousand_times_larger_gets_the_same_runs(monkeypatch, tmp_path):
    def tried(size):
        penalty = lambda model: lambda images: size * model(images).square().mean()  # noqa: E731
        options = {"scale": "smoke", "results": tmp_path, "arms": ["penalty"], "penalty": penalty}
        return size * run_experiment("untuned", **options).summary["strength"]

    def invented(settings, dataset, **options):
        return invent(settings, data_fingerprint=dataset.fingerprint)

    monkeypatch.setattr("pacutils.experiments.training.loop.train", invented)
    assert list(tried(1024)) == pytest.approx(list(tried(1)))


def test_a_worker_runs_the_named_code_and_the_report_needs_none(
    edit, tmp_path, monkeypatch, capsys
):
    def pacutils(line):
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), "--results", "results"])
        assert ended.value.code == 0
        return capsys.readouterr()

    line = "run untuned --scale smoke --network mine:build --penalty mine:penalty --keep-weights"
    table = pacutils(f"{line} --workers 1").out
    assert ("mine:build" in table, "Not yet complete" in table) == (True, False)
    assert len(list(tmp_path.glob("results/weights/*"))) == 6
    assert "all 6 runs are finished" in pacutils(line).err
    edit("late", "mean", "amax")
    assert "4 runs finished, 2 to go" in pacutils(f"{line} --dry-run").out

    for name in FILES:
        (tmp_path / f"{name}.py").unlink()
        del sys.modules[name]
    monkeypatch.setattr("pacutils.cli.report._save", lambda *arguments: None)
    assert pacutils("report untuned").out == table


def test_a_module_that_a_worker_has_yet_to_import_may_not_change(edit):
    own = OwnCode.find(penalty="mine:penalty")
    own.check_files()
    edit("late", "mean", "amax")
    with pytest.raises(InputError, match=r"late\.py changed"):
        own.check_files()
