"""The regularizer inside other people's loops."""

import copy
import gc
import itertools
import os
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from pacutils import JHRegularizer
from tests.regularizer.checks import gradient, regularizer
from tests.regularizer.models import COVERED, Wired, batch_norm_network, prepared

RANDOM_ESTIMATORS = ["jet", "adjoint", "reverse"]
each_estimator = pytest.mark.parametrize("estimator", RANDOM_ESTIMATORS)


def network(dtype=torch.float64, examples=8):
    model, x = prepared(batch_norm_network, (1, 3, 3), examples)
    return model.to(dtype), x.to(dtype)


@pytest.mark.parametrize("estimator", [*RANDOM_ESTIMATORS, "exact"])
@pytest.mark.parametrize("weights", ["effective", "normalized"])
@pytest.mark.parametrize("name", ["batch norm, cumulative", "instance norm", "frozen stem"])
def test_a_call_leaves_everything_untouched(name, weights, estimator):
    model, x = prepared(*COVERED[name], examples=2)
    state, inputs, stream = copy.deepcopy(model.state_dict()), x.clone(), torch.get_rng_state()
    parameters = list(model.parameters())
    value = regularizer(model, weights=weights, estimator=estimator)(x)
    assert all(parameter.grad is None for parameter in parameters)
    value.backward()
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(x, inputs)
    assert torch.equal(torch.get_rng_state(), stream)


@each_estimator
def test_a_generator_fixes_probes_and_dropout(estimator):
    model, x = prepared(*COVERED["dropout"])
    first, second = regularizer(model, estimator=estimator), regularizer(model, estimator=estimator)
    values = [first(x).item() for _ in range(3)]
    torch.manual_seed(123)
    assert [second(x).item() for _ in range(3)] == values
    assert len(set(values)) == 3


@each_estimator
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.eval(),
        lambda model: model[1].eval(),
        lambda model: model.float(),
        lambda model: model[0].requires_grad_(False),
        lambda model: model[8].requires_grad_(False),
        lambda model: model.add_module("7", nn.Sigmoid()),
        lambda model: setattr(model[2], "beta", 3.0),
        lambda model: setattr(model[8], "weight", nn.Parameter(2 * model[8].weight)),
        lambda model: model[5].register_forward_hook(lambda _, __, output: output.sin()),
        lambda model: model.load_state_dict({k: 2 * v for k, v in model.state_dict().items()}),
    ],
)
def test_later_changes_to_the_model_are_followed(change, estimator):
    model, x = network()
    generator = torch.Generator()
    jh = JHRegularizer(model, estimator=estimator, generator=generator)
    jh(x)
    change(model)
    x = x.to(model[0].weight.dtype)
    generator.manual_seed(0)
    assert jh(x) == regularizer(model, estimator=estimator)(x)


def test_a_changed_configuration_object_is_followed():
    scaled = Wired(lambda m, z: z * m.config.gain, config=SimpleNamespace(gain=1.0))
    model = nn.Sequential(nn.Linear(3, 1, bias=False), scaled)
    jh, x = JHRegularizer(model), torch.eye(3)
    assert jh.terms(x)[0] == 1
    scaled.config.gain = 3.0
    assert jh.terms(x)[0] == 9


@each_estimator
def test_autocast_leaves_jh_in_float32(estimator):
    model, x = network(torch.float32)
    x = x.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(x).float().sum()
        value = regularizer(model, estimator=estimator)(x)
    assert value.dtype == torch.float32
    assert value == regularizer(model, estimator=estimator)(x.float())
    assert gradient(loss + value, model).isfinite().all()


@each_estimator
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_models_sum_in_float32(dtype, estimator):
    model, x = network(dtype, examples=32)
    value = regularizer(model, estimator=estimator)(x)
    assert value.dtype == torch.float32
    assert gradient(1e-3 * value, model).isfinite().all()
    expected = regularizer(model.float(), estimator=estimator)(x.float())
    assert value.item() == pytest.approx(expected.item(), rel=0.15)


@each_estimator
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_it_can_be_logged_without_gradients(context, estimator):
    model, x = network()
    generator = torch.Generator().manual_seed(0)
    jh = JHRegularizer(model, estimator=estimator, generator=generator)
    with context():
        logged = jh(x.clone())
    assert not logged.requires_grad
    generator.manual_seed(0)
    trained = jh(x)
    assert logged == trained
    assert gradient(trained, model).any()


@each_estimator
def test_gradients_accumulate_even_as_running_statistics_move(estimator):
    model, x = network()
    reference = regularizer(model, estimator=estimator)
    expected = sum(gradient(model(b).sum() + reference(b), model) for b in x.chunk(2))
    jh = regularizer(model, estimator=estimator)
    for batch in x.chunk(2):
        (jh(batch) + model(batch).sum()).backward()
    torch.testing.assert_close(torch.cat([p.grad.flatten() for p in model.parameters()]), expected)


@each_estimator
@pytest.mark.parametrize("where", ["wrapper", "in place", "one layer"])
def test_a_compiled_model(where, estimator):
    model, x = network()
    expected = regularizer(model, estimator=estimator)(x)
    if where == "wrapper":
        model = torch.compile(model, backend="eager")
    elif where == "in place":
        model.compile(backend="eager")
    else:
        model[5] = torch.compile(model[5], backend="eager")
    assert regularizer(model, estimator=estimator)(x) == expected


@each_estimator
def test_a_compiled_step_may_call_it(estimator):
    model, x = network()
    jh = regularizer(model, estimator=estimator)
    step = torch.compile(lambda x: 2 * jh(x), backend="eager")
    assert step(x) == 2 * regularizer(model, estimator=estimator)(x)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["jet", "adjoint"])
@pytest.mark.parametrize("name", ["max pool", "layer norm", "residual", "conv2d, deep"])
def test_drawn_probes_compile_as_one_graph(name, estimator):
    torch.compiler.reset()
    model, x = prepared(*COVERED[name])
    jh = JHRegularizer(model, estimator=estimator, sub_batch_size=3)
    signs = jh.draw_probes(x)
    compiled = torch.compile(lambda x, s: jh(x, signs=s), fullgraph=True, backend="aot_eager")
    expected = gradient(jh(x, signs=signs), model)
    torch.testing.assert_close(gradient(compiled(x, signs), model), expected)


def shard_loss(model, x, rank, estimator):
    shard = x.chunk(2)[rank]
    labels = torch.arange(len(shard)) % 2
    jh = regularizer(model, seed=rank, estimator=estimator)
    return F.cross_entropy(model(shard), labels) + 0.01 * jh(shard)


def train_two_steps(model, loss):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    return [parameter.detach() for parameter in model.parameters()]


def distributed_worker(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    for estimator in RANDOM_ESTIMATORS:
        model, x = network()
        model = nn.parallel.DistributedDataParallel(model)
        result = train_two_steps(model, lambda: shard_loss(model, x, rank, estimator))  # noqa: B023
        torch.save(result, f"{folder}/{estimator}-{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_processes_train_like_one(tmp_path):
    torch.multiprocessing.spawn(distributed_worker, (tmp_path,), nprocs=2)
    for estimator in RANDOM_ESTIMATORS:
        model, x = network()
        expected = train_two_steps(
            model,
            lambda: sum(shard_loss(model, x, rank, estimator) for rank in (0, 1)) / 2,  # noqa: B023
        )
        for rank in (0, 1):
            torch.testing.assert_close(torch.load(tmp_path / f"{estimator}-{rank}.pt"), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "calls"), [("adjoint", 300), ("jet", 60), ("reverse", 60)])
def test_memory_is_flat_over_calls_of_changing_shapes(estimator, calls):
    model = nn.Sequential(nn.Conv1d(1, 2, 1), nn.BatchNorm1d(2), nn.Softplus())
    jh, lengths = JHRegularizer(model, estimator=estimator, probes=1), itertools.count(5)

    def alive_after(steps):
        for step in range(steps):
            model.train(step % 10 > 0)
            x = torch.randn(4, 1, next(lengths))
            for _ in range(1 + (step % 10 == 5)):
                jh(x).backward()
        things = gc.get_objects()
        return sum(issubclass(type(thing), torch.Tensor) for thing in things), len(things)

    # A graph that only the cycle collector frees would pile up on a GPU.
    gc.collect()
    gc.disable()
    try:
        tensors, _ = alive_after(50)
        gc.collect()
        objects = len(gc.get_objects())
        assert alive_after(calls)[0] <= tensors
        gc.collect()
        assert len(gc.get_objects()) < objects + calls
    finally:
        gc.enable()


@pytest.mark.parametrize("logs_first", [False, True])
def test_a_logged_value_that_is_kept_takes_no_turn(logs_first):
    model, x, log, trained = nn.Linear(3, 2), torch.ones(4, 3), [], []
    jh = JHRegularizer(model, lipschitz=0, every=4)
    for _ in range(17):
        if logs_first:
            log.append(jh(x))
        trained.append(jh(x))
        (model(x).sum() + trained[-1]).backward()
        if not logs_first:
            log.append(jh(x))
    assert sum(bool(each > 0) for each in trained) == 4
