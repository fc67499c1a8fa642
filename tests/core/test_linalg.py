import pytest
import torch

from sigcli.core.causal import CausalFilter, block_width
from sigcli.core.linalg import (
    conjugate_gradients,
    gram,
    inverse_root,
    lower_toeplitz,
    running_sum,
    sum_of_products,
    whitening,
)


@pytest.fixture
def singular(device):
    rows = torch.randn(5, 40, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    rows[1], rows[3] = 0, 1e6 * rows[0]
    return (rows @ rows.T).to(device)


def test_inverse_root_gives_a_generalised_inverse(singular):
    root = inverse_root(singular, 1e-12)
    torch.testing.assert_close(singular @ root @ root.T @ singular, singular)


def test_whitening_leaves_the_identity_on_what_is_independent(singular):
    matrix = whitening(singular, 1e-10)
    variances = (matrix @ singular @ matrix.T).diagonal().tolist()
    assert [variances[i] for i in (0, 1, 2, 4)] == pytest.approx([1, 0, 1, 1], abs=1e-6)


@pytest.mark.parametrize("shape", [(3, 9000), (4, 130, 7), (2, 0), (0, 5)])
def test_products_of_float32_are_summed_in_float64(device, shape):
    values = (1000 + torch.randn(shape, generator=torch.Generator().manual_seed(0))).to(device)
    rows = values.double().movedim(-2, 0).flatten(1)
    torch.testing.assert_close(gram(values), rows @ rows.T, rtol=1e-12, atol=0)
    torch.testing.assert_close(sum_of_products(values, -values), -rows @ rows.T, rtol=1e-12, atol=0)


def systems(device, rank=12):
    """A matrix with a condition of 1e4 on its range, and four targets of unlike sizes in that."""
    generator = torch.Generator().manual_seed(0)
    vectors = torch.linalg.qr(torch.randn(12, rank, generator=generator).double()).Q
    matrix = vectors * torch.logspace(-2, 2, rank) @ vectors.T
    solutions = torch.randn(4, rank, generator=generator).double() @ vectors.T
    solutions *= torch.tensor([1, 1e-9, 1e9, 0])[:, None]
    return matrix.to(device), solutions.to(device)


@pytest.mark.parametrize(("steps", "rank"), [(12, 12), (200, 12), (200, 7)])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 0.02), (torch.float64, 1e-9)])
def test_conjugate_gradients_end_at_the_solution_and_stay_there(device, steps, rank, dtype, error):
    matrix, solutions = systems(device, rank)
    targets = (solutions @ matrix).to(dtype)
    found = conjugate_gradients(lambda x: x @ matrix.to(dtype), targets, steps)
    assert ((found - solutions).norm(dim=1) <= error * solutions.norm(dim=1)).all()


def test_an_exact_preconditioner_meets_the_tolerance_in_one_step(device):
    (matrix, solutions), calls = systems(device), []

    def product(x):
        calls.append(x)
        return x @ matrix

    found = conjugate_gradients(product, solutions @ matrix, 50, 1e-12, lambda r: r @ matrix.inverse())  # fmt: skip
    torch.testing.assert_close(found, solutions)
    assert len(calls) == 1


def causal(kernels, dtype):
    matrices = torch.stack([*map(lower_toeplitz, kernels)], dim=1)
    width = block_width(len(matrices))
    firsts = range(0, len(matrices), width)
    return CausalFilter.of((matrices[n:, :, n : n + width] for n in firsts), dtype)


def test_a_causal_toeplitz_matrix_is_a_convolution(device):
    kernel = 0.5 ** torch.arange(300, dtype=torch.float64)
    ones = torch.ones_like(kernel)
    for matrix in causal([kernel], torch.float32), CausalFilter.recursive(ones / 2, ones):
        response = matrix.to(torch.float32, device).apply(torch.ones(300, 2, device=device)).cpu()
        torch.testing.assert_close(response[1:, 0, 1], 2 - kernel.float())
        assert not response[0].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["rough", "smooth", "random", "zero"])
def test_a_causal_matrix_loses_only_rounding_and_sees_no_future(device, dtype, kind):
    generator, lags = torch.Generator().manual_seed(0), torch.arange(1, 701, dtype=torch.float64)
    noise = torch.randn(700, generator=generator, dtype=torch.float64)
    kernels = {"rough": lags**-0.49, "smooth": lags**0.45, "random": noise, "zero": 0 * lags}
    lower = lower_toeplitz(kernels[kind])
    identity = torch.eye(700, dtype=dtype, device=device)
    recovered = causal([kernels[kind]], dtype).to(dtype, device).apply(identity)[1:, 0].cpu()
    assert (recovered - lower).norm() <= 16 * torch.finfo(dtype).eps * lower.norm()
    assert not recovered.triu(1).any()


@pytest.mark.parametrize("steps", [1, 33, 301])
def test_weights_on_observations_give_what_those_on_the_series_do(steps):
    lags = torch.arange(1, steps + 1, dtype=torch.float64)
    kernels = lags**-0.4, 1e-6 * lags**0.3, 1e4 / lags
    series = torch.randn(steps, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    observed, *others = (lower_toeplitz(kernel) @ series for kernel in kernels)
    weights = causal(kernels, torch.float32).per_observation()
    assert weights.carries.shape[1] < 16
    for found, expected in zip(weights.apply(observed)[1:].unbind(1), others, strict=True):
        assert (found - expected).norm() < 1e-6 * expected.norm()


@pytest.mark.parametrize("paths", [3, 2000])
def test_running_sum_starts_at_zero(device, paths):
    assert running_sum(torch.ones(3, paths, device=device))[:, -1].tolist() == [0, 1, 2, 3]


def test_running_sum_has_the_derivatives_of_cumsum(device):
    values = torch.linspace(-1, 2, 60, dtype=torch.float64, device=device).view(5, 12)
    assert torch.autograd.gradcheck(running_sum, values.requires_grad_())
