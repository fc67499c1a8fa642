"""The iterative fit against a direct one, on the bases that strain it."""

import pytest
import torch
from scipy.interpolate import BSpline

import sigcli
from sigcli.core.linalg import gram
from sigcli.stopping.learners.design import BandedDesign, FullDesign, design_of
from sigcli.stopping.learners.least_squares import LeastSquares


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
    parts = guess, basis[None], noise, target[None], penalty
    guess, basis, noise, targets, penalty = (part.to(device, dtype) for part in parts)
    problem = LeastSquares(FullDesign(basis), noise, gram(noise) / len(x), penalty)
    weights = problem.solve(guess, targets, [(1, 1), (2, steps)]).cpu().double()
    torch.testing.assert_close(design @ weights.flatten(), best, rtol=0, atol=1e-3)
    assert (design * weights.flatten()).square().mean(0).sqrt().max() < 5


@pytest.mark.parametrize(
    ("features", "states", "knots", "claims", "terms", "paths"),
    [(7, 1, 64, 2, 10, 512), (3, 3, 1, 1, 1, 1), (4, 2, 5, 19, 3, 77), (1, 1, 8, 3, 17, 48)],
)
def test_banded_products_are_those_of_scipys_splines(features, states, knots, claims, terms, paths):
    generator = torch.Generator().manual_seed(0)
    splines = sigcli.Linear(knots=knots).build(features, states)
    shapes = (
        (2, paths, features),
        (2, claims, terms, splines.size),
        (2, terms, paths),
        (claims, paths),
    )
    inputs, weights, noise, errors = (torch.randn(shape, generator=generator) for shape in shapes)
    inputs = 2 * inputs.mT
    edges = (torch.arange(-2, knots + 3).double() * 8 / knots - 4).numpy()
    values = BSpline(edges, torch.eye(knots + 2).numpy(), 2)(inputs[:, :states].clamp(-4, 4))
    parts = torch.ones(2, 1, paths), inputs, torch.tensor(values).mT.flatten(1, 2)
    basis = torch.cat(parts, 1)
    expected = (
        torch.einsum("rcts,rtp,rsp->rcp", weights.double(), noise.double(), basis),
        torch.einsum("cp,tp,sp->cts", errors.double(), noise[0].double(), basis[0]),
        basis[0] @ basis[0].T,
    )
    banded = design_of(splines, inputs)
    assert isinstance(banded, BandedDesign)
    for design in (banded, FullDesign(splines(inputs))):
        found = design.predict(weights, noise), design.correlate(errors, noise[0]), design.gram()
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-3, check_dtype=False)


@pytest.mark.parametrize("solver", [sigcli.Primal(), sigcli.Dual()], ids=repr)
def test_threads_do_not_change_a_regression(solver, monkeypatch):
    monkeypatch.setattr("sigcli.core.hardware.granted_cores", lambda: 3)

    def lower(threads):
        job = sigcli.Job(
            model=sigcli.GBM(),
            payoff=sigcli.Put(exercise_dates=6, rights=4),
            solver=solver,
            steps=6,
            paths=sigcli.Paths(train=4096, test=1024),
            hardware=sigcli.Hardware(threads=threads),
        )
        result, _ = sigcli.solve(job)
        assert result.provenance["threads"] == threads
        return result.estimates["lower"].value

    assert lower(3) == pytest.approx(lower(1), rel=1e-4)
