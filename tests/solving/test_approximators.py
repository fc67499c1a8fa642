import copy

import pytest
import torch

import sigcli
from sigcli.core.progress import silent
from sigcli.solving.approximators.perceptron import Dense
from sigcli.solving.approximators.training import Training, train


def test_the_kernel_is_the_linear_layer():
    torch.manual_seed(0)
    layer, inputs = Dense(5, 3), torch.randn(4096, 5)
    torch.testing.assert_close(layer(inputs), inputs @ layer.weight.T + layer.bias)


@pytest.mark.parametrize(
    ("inputs", "width", "layers", "outputs", "samples"),
    [
        (1, 1, 1, 1, 1),
        (5, 7, 2, 3, 100),
        (17, 64, 3, 21, 4099),
        (70, 33, 1, 130, 64),
        (3, 8, 2, 2, 0),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_the_fused_perceptron_has_the_values_and_gradients_of_torch(
    inputs, width, layers, outputs, samples, transposed
):
    torch.manual_seed(0)
    fused = sigcli.MLP(width=width, layers=layers).build(inputs, outputs)
    torch.nn.init.normal_(fused[-1].weight)
    x = 5 * (torch.randn(inputs, samples).T if transposed else torch.randn(samples, inputs))
    seeds, found = torch.randn(samples, outputs), []
    for module, dtype in ((fused, torch.float32), (copy.deepcopy(fused).double(), torch.float64)):
        given = x.to(dtype).requires_grad_()
        values = module(given)
        slopes = torch.autograd.grad(values, [given, *module.parameters()], seeds.to(dtype))
        found.append([values, *slopes])
    for ours, exact in zip(*found, strict=True):
        assert (ours - exact).norm() <= 3e-6 * exact.norm()
    with torch.no_grad():
        assert fused(x).equal(found[0][0])


def test_splines_add_up_to_one_and_reproduce_a_line(device):
    x = torch.linspace(-3.9, 3.9, 100, device=device)[None, None]
    splines = sigcli.Linear(knots=8).build(1, 1).to(device)(x)[0, 2:]
    torch.testing.assert_close(splines.sum(0), torch.ones_like(x[0, 0]))
    torch.testing.assert_close(torch.arange(-4.5, 5, device=device) @ splines, x[0, 0])


def test_random_features_approximate_the_gaussian_kernel():
    torch.manual_seed(0)
    points = torch.randn(1, 4, 6)
    cosines = sigcli.RFF(features=8192, bandwidth=1.5).build(4, 0)(points)[0, 1:]
    kernel = (-torch.cdist(points[0].T, points[0].T).square() / (2 * 4 * 1.5**2)).exp()
    torch.testing.assert_close(2 * cosines.T @ cosines / 8192, kernel, rtol=0, atol=0.05)


@pytest.mark.parametrize(
    "network", [sigcli.MLP(width=16, layers=2), sigcli.Resnet(width=16, layers=2)], ids=repr
)
def test_training_fits_a_smooth_function(device, network):
    torch.manual_seed(0)
    module, x = network.build(1, 1).to(device), torch.rand(1, 1000).to(device) * 6 - 3

    def loss(x):
        return (module(x.T) - x.T.sin()).square().mean()

    train(
        module,
        lambda: [(x[:, :333],), (x[:, 333:],)],
        loss,
        lambda: loss(x).expand(2),
        Training(600, 0.02, 64),
        silent,
    )
    assert loss(x) < 1e-4


def test_training_goes_back_to_the_best_state():
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(module.weight)

    def validate():
        return (module.weight[0] - 1).abs().expand(2)

    curve = train(
        module,
        lambda: [(torch.ones(4),)],
        lambda _: -module.weight.sum(),
        validate,
        Training(100, 0.1, 4),
        silent,
    )
    assert validate()[0].item() == min(score for _, score in curve) < curve[-1][1]


def test_a_run_of_worse_scores_does_not_end_training():
    module = torch.nn.Linear(1, 1)
    scores = iter([7.0, 0.15, 0.16, 0.18, 0.29, 0.1, 0.05, 0.04, 0.03, 0.02, 0.01])
    curve = train(
        module,
        lambda: [(torch.ones(4),)],
        lambda _: module.weight.square().sum(),
        lambda: torch.full((2,), next(scores)),
        Training(100, 0.1, 4),
        silent,
    )
    assert curve[-1] == (100, pytest.approx(0.01))
