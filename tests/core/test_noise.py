import torch

from sigcli.core.noise import BLOCK_PATHS, Noise, Stream
from tests.helpers import assert_mean


def test_a_path_does_not_depend_on_its_batch(device):
    block = BLOCK_PATHS[device]
    whole, part = Noise(3 * block, device=device), Noise(100, first=2 * block, device=device)
    for draw in ("normal", "uniform", "normal"):
        expected = getattr(whole, draw)(4, 2)[..., 2 * block : 2 * block + 100]
        assert torch.equal(getattr(part, draw)(4, 2), expected)


def test_streams_blocks_and_seeds_are_uncorrelated(device):
    block = BLOCK_PATHS[device]
    draws = [
        Noise(block, seed, stream, first, device=device).normal(8).flatten()
        for seed in (0, 1)
        for stream in Stream
        for first in (0, block)
    ]
    correlations = torch.stack(draws).corrcoef().triu(1)
    assert correlations.abs().max() < 5 / len(draws[0]) ** 0.5


def test_fan_widens_the_sum_of_the_steps():
    assert_mean(Noise(20_000, widening=0.5).normal(16).sum(0).square(), 16 * 1.25)
