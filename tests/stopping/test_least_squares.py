"""The iterative fit against a direct one, on the bases that strain it."""

import pytest
import torch

from sigcli.stopping.least_squares import conjugate_gradients


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["independent", "dependent", "constant"])
@pytest.mark.parametrize("steps", [8, 200])
def test_the_fit_is_the_least_squares_one_however_long_it_runs(device, dtype, kind, steps):
    generator = torch.Generator().manual_seed(0)
    x, y, z, error = torch.randn(4, 2**14, generator=generator, dtype=torch.float64)
    one = torch.ones_like(x)
    bases = {
        "independent": [one, x, y],
        "dependent": [one, x, y, x - 3 * y, 0 * x, x],
        "constant": [one * value for value in torch.rand(40, generator=generator)],
    }
    basis, noise = torch.stack(bases[kind]), torch.stack([one, z])
    target = 4 + x + y * z + error / 10
    design = (noise[:, None] * basis).flatten(0, 1).T
    best = design @ (torch.linalg.pinv(design, rtol=1e-9) @ target)
    guess, penalty = torch.zeros(1, 2, len(basis)), torch.zeros(len(basis), len(basis))
    arguments = (part.to(device, dtype) for part in (guess, basis, noise, target[None], penalty))
    weights = conjugate_gradients(*arguments, passes=[(1, 1), (2, steps)]).cpu().double()
    torch.testing.assert_close(design @ weights.flatten(), best, rtol=0, atol=1e-3)
    assert (design * weights.flatten()).square().mean(0).sqrt().max() < 5
