import math

import numpy as np
import pytest
import torch
from scipy.integrate import cumulative_simpson

import sigcli
from sigcli.signatures.stream import stream
from sigcli.signatures.words import all_words
from tests.signatures.test_transforms import TRANSFORMS, random_path


def integrated(path, word, half_life):
    """∫ Π 2^(−(T − uₖ) / half_life) dX(uₖ) over u₁ < u₂ < …, by Simpson's rule on each step."""
    moves, within = np.diff(path, axis=0), np.linspace(0, 1, 401)
    ages = len(moves) - np.arange(len(moves))[:, None] - within
    inner = np.ones_like(ages)
    for letter in word:
        integrand = inner * 2 ** (-ages / half_life) * moves[:, letter, None]
        inner = cumulative_simpson(integrand, x=within, initial=0)
        inner += (inner[:, -1].cumsum() - inner[:, -1])[:, None]
    return inner[-1, -1]


@pytest.mark.parametrize("half_life", [0.5, 4.0])
def test_against_direct_integration(device, half_life):
    path = random_path(0, 1, 10, 2)
    rows = sigcli.signature(path.to(device), 3, True, half_life=half_life)[0].cpu()
    last = sigcli.signature(path.to(device), 3, half_life=half_life)[0].cpu()
    for found, points in ((rows[3], 5), (last, 10)):
        expected = [integrated(path[0, :points].numpy(), w, half_life) for w in all_words(2, 3)]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_it_tends_to_the_plain_signature_as_one_over_the_half_life(transform):
    path = random_path(0, 5, 20, 2)
    plain = transform(path, 4)
    errors = [(transform(path, 4, half_life=h) - plain).abs().max() for h in (1e4, 1e6, math.inf)]
    assert errors[0] / errors[1] == pytest.approx(100, rel=0.01) and errors[2] == 0


def test_the_logarithm_is_that_of_the_fading_signature():
    path = random_path(0, 5, 20, 2)
    terms = sigcli.signature(path, 2, half_life=3)
    expected = torch.stack([terms[:, 0], terms[:, 1], (terms[:, 3] - terms[:, 4]) / 2], dim=1)
    torch.testing.assert_close(sigcli.logsignature(path, 2, half_life=3), expected)


@pytest.mark.parametrize("logarithm", [False, True])
@pytest.mark.parametrize("every", [1, 70])
def test_each_word_has_its_own_half_life(device, logarithm, every):
    path = random_path(0, 20, 141, 2).permute(1, 2, 0).to(device)
    words, half_lives = ((1,), (0, 1), (1,), (0, 1), (1,)), (2.0, 2.0, 30.0, math.inf, 2.0)
    found = stream(path, words, logarithm, every, half_lives=half_lives)
    transform = sigcli.logsignature if logarithm else sigcli.signature
    for column, (word, half_life) in enumerate(zip(words, half_lives, strict=True)):
        values = transform(path.permute(2, 0, 1), 2, True, half_life=half_life)
        place = 1 if word == (1,) else 2 if logarithm else 3
        torch.testing.assert_close(found[1:, column], values[:, every - 1 :: every, place].T)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("batch", "points"), [(20, 12), (1, 5000)])
def test_no_row_sees_the_future(device, transform, batch, points):
    path, now = random_path(0, batch, points, 2).to(device), points // 2
    changed = path.clone()
    changed[:, now + 1 :] = math.nan
    before, after = (transform(x, 3, True, half_life=4) for x in (path, changed))
    assert torch.equal(before[:, :now], after[:, :now]) and after[:, now:].isnan().all()


def test_gradients_stay_accurate_when_memory_is_much_shorter_than_the_path(device):
    path = random_path(0, 16, 500, 2).to(device)
    single, double = (
        torch.autograd.grad(sigcli.signature(x, 4, half_life=0.5).sum(), x)[0]
        for x in (path.float().requires_grad_(), path.requires_grad_())
    )
    torch.testing.assert_close(single, double.float())
