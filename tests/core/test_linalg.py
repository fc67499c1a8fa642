import pytest
import torch

from sigcli.core.linalg import causal_product, inverse_root, lower_toeplitz, running_sum, whitening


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


def test_causal_product_with_a_toeplitz_matrix_is_a_convolution(device):
    kernel = 0.5 ** torch.arange(300.0, device=device)
    response = causal_product(lower_toeplitz(kernel), torch.ones(300, 2, device=device))
    torch.testing.assert_close(response[1:, 1], 2 - kernel)
    assert not response[0].any()


@pytest.mark.parametrize("paths", [3, 2000])
def test_running_sum_starts_at_zero(device, paths):
    assert running_sum(torch.ones(3, paths, device=device))[:, -1].tolist() == [0, 1, 2, 3]
