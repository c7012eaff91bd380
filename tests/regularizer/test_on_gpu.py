"""JH on a GPU, whose kernels for convolutions, attention and dropout are not the CPU's."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from pacutils import JHRegularizer
from pacutils.benchmark.networks import NETWORKS
from pacutils.cli.bench import NEEDS
from pacutils.experiments.data import load_digits
from tests.regularizer.attention_models import EVERY_RULE
from tests.regularizer.checks import (
    assert_gradient_matches_finite_differences,
    gradient,
    notices_from,
    regularizer,
)
from tests.regularizer.models import NOT_COVERED, prepared

pytestmark = pytest.mark.cuda

DEVICE = torch.device("cuda")
each_estimator = pytest.mark.parametrize("estimator", ["jet", "adjoint", "reverse"])
WITH_CPU_CONSTANTS = {
    *("broadcast", "constants shaped like z", "stochastic depth", "embedding of positions"),
    *("attention, padded", "attention, a query without keys", "attention, written out"),
    *("multi-head, its weights", "multi-head, two masks", "multi-head, added keys"),
    *("encoder layer", "encoder layer, causal"),
}
WITH_DROPOUT = {"dropout", "dropout 2d", "frozen stem", "attention, dropout"}
WITH_DROPOUT |= {"multi-head, tokens first"}


@each_estimator
@pytest.mark.parametrize("name", sorted(EVERY_RULE.keys() - WITH_CPU_CONSTANTS - WITH_DROPOUT))
def test_it_follows_the_model_to_a_gpu(name, estimator):
    model, x = prepared(*EVERY_RULE[name])
    generator = torch.Generator().manual_seed(0)
    jh = JHRegularizer(model, estimator=estimator, generator=generator)
    expected = gradient(jh(x), model)
    generator.manual_seed(0)
    model.to(DEVICE)
    torch.testing.assert_close(gradient(jh(x.to(DEVICE)), model).cpu(), expected)


@each_estimator
@pytest.mark.parametrize("name", sorted(WITH_DROPOUT))
def test_dropout_repeats_its_masks_and_leaves_the_global_stream(name, estimator):
    model, x = (each.to(DEVICE) for each in prepared(*EVERY_RULE[name]))
    assert_gradient_matches_finite_differences(model, x, estimator=estimator)
    before = torch.get_device_module(DEVICE).get_rng_state()
    regularizer(model, estimator=estimator)(x).backward()
    assert torch.equal(before, torch.get_device_module(DEVICE).get_rng_state())


def test_a_recurrent_layer_gets_the_gradient_of_the_cpu():
    model, x = prepared(*NOT_COVERED["lstm"])
    expected = gradient(regularizer(model)(x), model)
    found = gradient(regularizer(model.to(DEVICE))(x.to(DEVICE)), model)
    torch.testing.assert_close(found.cpu(), expected)


def real_network(name):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    known = NETWORKS[name]
    return known.build(DEVICE), partial(known.batch, load_digits(), DEVICE)


@each_estimator
@pytest.mark.parametrize("name", ["full", "transformer", "vit", "convnext"])
def test_the_default_precision_is_close_to_float64(name, estimator):
    model, batch = real_network(name)
    x, wide = batch(16)[0], copy.deepcopy(model).double()
    found = gradient(regularizer(model, estimator=estimator)(x), model)
    expected = gradient(regularizer(wide, estimator=estimator)(x.double()), wide)
    # cuDNN rounds the factors of a convolution to TensorFloat-32.
    assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    "name", ["full", "resnet18", "transformer", "vit", "convnext", "bert", "lora"]
)
def test_a_real_network_trains_on_the_fast_path(name, dtype):
    model, batch = real_network(name)
    jh, optimizer = JHRegularizer(model), torch.optim.Adam(model.parameters(), 1e-4)

    def step(seed):
        x, labels = batch(64, seed)
        with torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32):
            loss = F.cross_entropy(model(x), labels) + 1e-6 * jh(x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    assert not [notice for notice in notices_from(step, *range(6)) if "reverse" in notice]
    assert jh.describe(batch(64)[0]).startswith("Estimator: adjoint")
    assert all(weight.isfinite().all() for weight in model.parameters())
