"""The linearisation of Kalsi, Lyons and Perez Arribas.

Under a linear policy, the state of an integrable linear-quadratic problem is linear in the
signature too. Products of signature terms are shuffles, and integrating in time appends a letter,
so the expected cost is a quadratic in the policy whose coefficients are linear in the expected
signature at the horizon.
"""

from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from sigcli.control.direct import minimise
from sigcli.control.dynamics import Dynamics
from sigcli.control.policies import Policy
from sigcli.control.problem import ControlSetup
from sigcli.control.quadratic import Quadratic
from sigcli.core.errors import InputError
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.signatures.words import Word, all_words, shuffle, word_count
from sigcli.solving.features import TIME

MAX_WORDS = 2**15


def obstacle(setup: ControlSetup) -> str | None:
    """Why a linear-quadratic problem has no such linearisation, if it has none."""
    dynamics, signature = Dynamics(setup), setup.signature
    drivers = set(setup.model.channel_names[: dynamics.drivers])
    starts = setup.sampler.example().channels[0, : dynamics.drivers]
    obstacles = {
        "the drift depends on the state": dynamics.drift_sees_state,
        "signature.kind=logsignature has no shuffle identity": signature.kind != "signature",
        "signature.with_state=true adds features outside the signature": signature.with_state,
        "signature.fading adds features outside the signature": signature.fading,
        "signature.channels leaves out the driver": not drivers <= set(signature.channels),
        "the paths start at different values": not starts[:, 0].equal(starts[:, 1]),
    }
    return next((text for text, holds in obstacles.items() if holds), None)


def check_size(setup: ControlSetup) -> None:
    signature = setup.signature
    depth = required_depth(Quadratic(Dynamics(setup)), signature.depth)
    if (words := word_count(1 + len(signature.channels), depth)) > MAX_WORDS:
        raise InputError(
            f"signature.depth={signature.depth}: needs the expected signature to depth {depth}, "
            f"with {words:,} terms, past the limit of {MAX_WORDS:,}"
        )


def required_depth(quadratic: Quadratic, depth: int) -> int:
    """2N + 3 if the running cost multiplies two controlled states, else 2N + 2."""
    states = quadratic.dynamics.states
    controlled = quadratic.drift[:, 1 + states :].any(1)
    squares = quadratic.running[1 : 1 + states, 1 : 1 + states][controlled][:, controlled]
    return 2 * depth + 2 + bool(squares.any())


@torch.no_grad()
def fit(setup: ControlSetup, policy: Policy, progress: Progress) -> None:
    quadratic, features, horizon = Quadratic(policy.dynamics), policy.features, setup.grid.horizon
    letters, depth = 1 + len(features.columns), setup.signature.depth
    words = ((), *all_words(letters, depth + 1))
    expected = _expected_signature(setup, policy, required_depth(quadratic, depth), progress)
    parts = _linear_functionals(setup, policy, quadratic, words)
    form = torch.zeros(parts.shape[2], parts.shape[2], dtype=torch.float64)
    # The signature's time runs from 0 to 1, so an integral in real time gains the horizon.
    forms = horizon * quadratic.running, quadratic.terminal
    for weights, moments in zip(forms, _product_moments(words, expected), strict=True):
        form += torch.einsum("ab,aup,uv,bvq->pq", weights, parts, moments, parts)
    policy.weights.copy_(minimise(form[1:, 1:], form[1:, 0]).view_as(policy.weights))


def _expected_signature(
    setup: ControlSetup, policy: Policy, depth: int, progress: Progress
) -> dict[Word, float]:
    features, steps = policy.features, setup.fine_grid.steps
    words, count = all_words(1 + len(features.columns), depth), setup.paths.count(Stream.TRAIN)
    total, done = policy.weights.new_zeros(len(words)), 0
    for batch in setup.sampler.batches(Stream.TRAIN, footprint=8 + len(words) // steps):
        total += features.terms(features.augment(batch.channels.double()), words, steps)[1].sum(1)
        done += len(batch)
        progress("expected signature", done / count)
    return {(): 1.0} | dict(zip(words, (total / count).tolist(), strict=True))


def _linear_functionals(
    setup: ControlSetup,
    policy: Policy,
    quadratic: Quadratic,
    words: tuple[Word, ...],
) -> Tensor:
    """P with z = (1, Y, U) = Σ P[:, w, p] · ⟨w, S⟩ · (1, ℓ)[p], for the policy's coefficients ℓ."""
    dynamics, features, horizon = policy.dynamics, policy.features, setup.grid.horizon
    index = {word: position for position, word in enumerate(words)}
    states = slice(1, 1 + dynamics.states)
    shape = len(quadratic.running), len(words), 1 + policy.weights.numel()
    parts = torch.zeros(shape, dtype=torch.float64)
    parts[0, 0, 0] = 1
    parts[states, 0, 0] = setup.payoff.initial_state(
        dynamics.drive(setup.sampler.example().channels)[0]
    )[:, 0]
    parts[states, index[TIME,], 0] = horizon * quadratic.drift[:, 0]
    for driver in range(dynamics.drivers):
        column = features.columns.index(driver)
        size = float(features.channel_sizes[column])
        parts[states, index[column + 1,], 0] = size * quadratic.noise[:, driver]
    own = ((), *features.words)
    for control in range(dynamics.controls):
        component = states.stop + control
        for parameter, word in enumerate(own, start=1 + control * len(own)):
            parts[component, index[word], parameter] = 1
            parts[states, index[*word, TIME], parameter] = horizon * quadratic.drift[:, component]
    return parts


def _product_moments(words: tuple[Word, ...], expected: dict[Word, float]) -> Tensor:
    """E ⟨(u ш v) t, S⟩ and E ⟨u ш v, S⟩ for all words u and v. Those past `required_depth` have no
    weight."""
    depth, moments = max(map(len, expected)), np.zeros((2, len(words), len(words)))
    for (i, u), (j, v) in combinations_with_replacement(enumerate(words), 2):
        for table, suffix in zip(moments, ((TIME,), ()), strict=True):
            if len(u) + len(v) + len(suffix) <= depth:
                terms = shuffle(u, v).items()
                table[i, j] = table[j, i] = sum(n * expected[word + suffix] for word, n in terms)
    shuffle.cache_clear()
    return torch.from_numpy(moments)
