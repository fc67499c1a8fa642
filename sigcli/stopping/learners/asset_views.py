"""Any number of assets, as a few features and a few centred functions of each step's noise.

A view picks and weighs the assets by what is known when a step starts, so its terms keep their
conditional mean of zero. It only decides how tight the bounds are.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sigcli.stopping.layout import ViewLayout
from sigcli.stopping.learners.asset_moves import AssetMoves
from sigcli.stopping.learners.encoder import FAR, centred_jump, hinge_mean


class Barrier(NamedTuple):
    """Where the contract's value jumps."""

    ratio: Tensor
    """(rows, 1, paths): its level over the contract's price, when the step starts."""
    counts: Tensor
    """(rows, 1, 1): 1 where the step ends at a time at which the value jumps, and else 0."""


class Step(NamedTuple):
    """Some rows of a batch."""

    values: Tensor
    """(rows, assets, paths) when the step starts."""
    left: Tensor
    """(rows, 1, 1): the time to the horizon."""
    dt: Tensor
    """(rows, 1, 1): the length of the step."""
    shocks: Tensor | None
    """(rows, assets, paths), if the martingale is wanted."""
    barriers: list[Barrier]


class Summary(NamedTuple):
    """Each is a list of (rows, count, paths)."""

    features: list[Tensor]
    """They vary by about 1 where they matter."""
    terms: list[Tensor]
    normals: list[Tensor]


class View(nn.Module, ABC):
    """Its first feature is the level that the reward follows, in `deviation`s from its `origin`."""

    TERMS_PER_JUMP: int
    weights: Tensor
    origin: Tensor
    deviation: Tensor

    def __init__(self, layout: ViewLayout) -> None:
        super().__init__()
        self.layout, self.logarithmic, self.gaussian = layout, layout.logarithmic, layout.gaussian
        self.moves = AssetMoves(len(layout.weights), layout.sources)
        self.register_buffer("weights", torch.tensor(layout.weights)[:, None])
        self.register_buffer("origin", torch.zeros(()))
        self.register_buffer("deviation", torch.ones(()))

    @abstractmethod
    def forward(self, step: Step) -> Summary: ...

    @abstractmethod
    def coordinates(self, values: Tensor) -> Tensor:
        """What `moves` describes."""

    @abstractmethod
    def _level_and_variance(self, values: Tensor) -> tuple[Tensor, Tensor]: ...

    def unit(self, values: Tensor) -> Tensor:
        """(rows, 1, paths): what the option's value grows in proportion to, or 1."""
        return torch.ones_like(values[:, :1])

    def fit(self, starts: Tensor, ends: Tensor, noise: Tensor | None, dt: Tensor) -> None:
        """From the (steps, assets, paths) values at the two ends of each step."""
        self.moves.fit(self.coordinates(ends) - self.coordinates(starts), noise, dt)
        level, variance = self._level_and_variance(ends[-1:])
        self.origin.copy_(level.median())
        self.deviation.copy_((variance.median() * dt.sum()).sqrt() + 1e-12)

    def _gains(self, moves: Tensor, volatility: Tensor, dt: Tensor) -> Tensor:
        """The centred change of each value, for each unit of it if `logarithmic`."""
        if self.logarithmic and self.gaussian:
            return (moves - dt / 2 * volatility.square()).expm1_()
        return moves


class Ranking(View):
    """For a reward that follows the highest of the weighted values.

    The assets are sorted by their chance to end highest, so a rule need not learn that they can
    trade places. Negative weights make that the lowest.
    """

    TERMS_PER_JUMP = 4

    def __init__(self, layout: ViewLayout) -> None:
        super().__init__(layout)
        self.leaders = min(layout.leaders, len(layout.weights))
        self.sign = math.copysign(1, layout.weights[0])
        self.grows = layout.logarithmic and self.sign > 0
        """Whether the value is about proportional to the highest price."""

    def coordinates(self, values: Tensor) -> Tensor:
        if not self.logarithmic:
            return values * self.weights
        logarithms = (values * self.weights.abs()).log_()
        return logarithms if self.grows else logarithms.neg_()

    def unit(self, values: Tensor) -> Tensor:
        if not self.grows:
            return super().unit(values)
        return (values * self.weights).amax(1, keepdim=True) / self.origin.exp()

    def _level_and_variance(self, values: Tensor) -> tuple[Tensor, Tensor]:
        level, highest = self.coordinates(values).max(1)
        return level, self.moves.volatility[highest].square()

    def forward(self, step: Step) -> Summary:
        now, left, dt = self.coordinates(step.values), step.left, step.dt
        volatility, drift = self.moves.volatility, self.moves.drift
        contenders, far = self.layout.contenders, self.layout.far
        # A price counts most where it is high, which shifts its logarithm by its variance.
        drift = drift + volatility.square() * self.grows
        spread = volatility * left.sqrt()
        # The mark is the furthest that any asset gets with a move of one deviation.
        reach = now + (drift * left + spread)
        lags = (reach.amax(1, keepdim=True) - reach).div_(spread)
        order = lags.topk(self.leaders, dim=1, largest=False).indices
        top = now.amax(1, keepdim=True)
        behind = now.gather(1, order) - top
        sigma, mu = volatility.take(order), drift.take(order)

        # Each of the other leaders is a rival of the first.
        together = self._correlation(order[:, :1], order[:, 1:])
        first, rivals = sigma[:, :1], sigma[:, 1:]
        variance = (first - rivals).square() + 2 * (1 - together) * first * rivals
        width = (variance.clamp(min=1e-30) * left).sqrt()
        ends = behind + mu * left
        lead = (ends[:, 1:] - ends[:, :1]) / width
        chance = torch.special.ndtr(lead.clamp(min=-far))

        typical = volatility.mean()
        features = [
            (top - self.origin) / self.deviation,
            chance,
            lead[:, :2].asinh(),
            (behind[:, :3] / self.deviation).asinh(),
            (sigma[:, :3] / typical).log(),
            chance * (rivals / first).log(),
            (mu[:, :2] / typical).asinh(),
            together[:, :2],
        ]
        pools = []
        for level in self.layout.pool_levels if len(drift) > self.leaders else ():
            exponents = (lags + (1 - level)).square_().mul_(-0.5).clamp_(min=-(far**2))
            weights = exponents.exp_().scatter_(1, order, 0)
            crowd = weights.sum(1, keepdim=True) * math.exp((1 - level) ** 2 / 2)
            features.append(crowd.log1p())
            pools.append((weights, 1 + crowd))
        if step.shocks is None:
            return Summary(features, [], [])

        shocks = step.shocks.gather(1, order)
        moves = shocks * sigma * dt.sqrt()
        gains = self._gains(moves * self.sign, sigma, dt)
        gains = gains * behind.exp() if self.grows else gains
        terms = [gains[:, :1], gains[:, 1:] * chance / (0.5 + chance.sum(1, keepdim=True))]
        if pools:
            everyone = step.shocks * volatility
            terms += [(pool * everyone).sum(1, keepdim=True) / size for pool, size in pools]
        if not self.gaussian:
            return Summary(features, terms, [])

        # Near rivals bend the value along their own kinks, and the others only a little.
        closing = (moves[:, 1:] - moves[:, :1])[:, :contenders] / width[:, :contenders]
        terms.append(width[:, :contenders] * _bend(lead[:, :contenders], closing, dt / left, far))
        curvature = (-0.5 * lead.square().clamp(max=far**2)).exp() * rivals.square() / width
        for products in (shocks[:, 1:].square() - 1, shocks[:, 1:] * shocks[:, :1] - together):
            terms.append((curvature * products).sum(1, keepdim=True))
        normals, unexplained = self._independent(shocks[:, :contenders], order)
        for rank, normal in enumerate(normals):
            size = first * chance[:, rank - 1 : rank] if rank else first
            terms += [size * normal * earlier for earlier in normals[:rank]]
            terms.append(size * (normal.square() - 1))
        for ratio, counts in step.barriers:
            distance = self.sign * ratio.log() if self.logarithmic else top * (ratio - 1)
            means = behind + self.moves.drift.take(order) * dt - distance
            shifts = (means / (sigma * dt.sqrt())).nan_to_num_(-FAR).clamp_(-FAR, FAR)
            terms += [counts * term for term in _crossings(shifts, shocks, normals, unexplained)]
        return Summary(features, terms, normals)

    def _correlation(self, first: Tensor, second: Tensor) -> Tensor:
        return self.moves.correlation.take(first * len(self.weights) + second)

    def _independent(self, shocks: Tensor, order: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Gram and Schmidt's method, with a Cholesky factor for each row and path. Gives the
        normals, and the deviation of the part of each shock that the earlier ones leave."""
        assets, normals = order.split(1, dim=1), list[Tensor]()
        factor: list[list[Tensor]] = []
        for asset, shock in zip(assets, shocks.split(1, dim=1), strict=False):
            row, variance = list[Tensor](), torch.ones_like(shock)
            for earlier, normal, (*above, diagonal) in zip(assets, normals, factor, strict=False):
                explained = sum(map(torch.mul, row, above))
                row.append((self._correlation(asset, earlier) - explained) / diagonal)
                shock, variance = shock - row[-1] * normal, variance - row[-1].square()
            factor.append([*row, variance.sqrt()])
            normals.append(shock / factor[-1][-1])
        return normals, [row[-1] for row in factor]


class Basket(View):
    """For a reward that follows the weighted sum of the values, which moves nearly as one asset
    does. Its variance and its drift change with the shares of the assets in it."""

    TERMS_PER_JUMP = 2

    def coordinates(self, values: Tensor) -> Tensor:
        return values.log() if self.logarithmic else values

    def _amounts(self, values: Tensor) -> Tensor:
        """The basket's slope in each of the `coordinates`."""
        return self.weights * values if self.logarithmic else self.weights.expand_as(values)

    def _level_and_variance(self, values: Tensor) -> tuple[Tensor, Tensor]:
        risks = self._amounts(values) * self.moves.volatility
        return _dot(self.weights, values), _dot(risks, self.moves.covariances(risks))

    def forward(self, step: Step) -> Summary:
        volatility, amounts = self.moves.volatility, self._amounts(step.values)
        risks = amounts * volatility
        covariances = self.moves.covariances(risks)
        risk = _dot(risks, covariances).clamp(min=1e-30).sqrt()
        betas = covariances / risk
        growth = self.moves.drift + volatility.square() / 2 * self.logarithmic
        # The slopes of the risk and of the drift in each shock.
        slopes = [risks * betas * volatility, risks * growth]
        covaried = [_dot(slope, betas) for slope in slopes]
        features = [
            ((_dot(self.weights, step.values) - self.origin) / self.deviation / 2).asinh(),
            3 * (risk / self.deviation).log(),
            (_dot(amounts, growth) / risk).asinh() * 3,
            3 * covaried[0] / risk / volatility.mean(),
        ]
        if step.shocks is None:
            return Summary(features, [], [])
        gains = self._gains(step.shocks * (volatility * step.dt.sqrt()), volatility, step.dt)
        changes = [_dot(slope, step.shocks) for slope in slopes]
        terms = [_dot(amounts, gains), *changes]
        if not self.gaussian:
            return Summary(features, terms, [])
        normal = _dot(risks, step.shocks) / risk
        terms += [change * normal - mean for change, mean in zip(changes, covaried, strict=True)]
        terms += [risk * normal, risk * (normal.square() - 1)]
        for ratio, counts in step.barriers:
            deviation = risk * step.dt.sqrt()
            ahead = _dot(self.weights, step.values) * (1 - ratio) + _dot(amounts, growth) * step.dt
            shift = (ahead / deviation).nan_to_num_(-FAR).clamp_(-FAR, FAR)
            # Prices are convex in their shocks, which moves the normal at which the sum crosses.
            bend = _dot(amounts, (betas * volatility).square()) * (self.logarithmic * step.dt / 2)
            shift = shift + (shift.square() - 1) * (bend / deviation).clamp(-0.05, 0.05)
            terms += [counts * term for term in centred_jump(shift, normal)]
        return Summary(features, terms, [normal])


def _crossings(
    shifts: Tensor, shocks: Tensor, normals: list[Tensor], unexplained: list[Tensor]
) -> list[Tensor]:
    """Centred terms of the event that shift + shock is above 0 for any of the leaders.

    The first is that event less its chance, if the shocks are independent: it reveals the assets
    one by one. The second adds what each reveals of the later ones' chances. The others are the
    hinges of the first asset and of the rest.
    """
    chances = torch.special.ndtr(shifts)
    stays = (1 - chances).clamp_(min=1e-6)
    later = stays.flip(1).cumprod(1).flip(1) / stays
    others = stays.prod(1, keepdim=True) / stays
    ends = shifts + shocks
    crossed, count = (ends > 0).to(shifts), len(normals)
    deviations = torch.cat(unexplained, 1)
    given = torch.special.ndtr(ends[:, :count] / deviations - torch.cat(normals, 1))
    none_yet = torch.cat([torch.ones_like(ends[:, :1]), 1 - crossed[:, : count - 1]], 1).cumprod(1)
    event = _dot(none_yet * later[:, :count], crossed[:, :count] - given)
    event += _dot(others[:, count:], (crossed - chances)[:, count:])
    revealed = _dot(others[:, :count], given - chances[:, :count])
    hinges = others * centred_jump(shifts, shocks)[1]
    return [event, revealed, hinges[:, :1], hinges[:, 1:].sum(1, keepdim=True)]


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)


def _bend(lead: Tensor, move: Tensor, share: Tensor, far: float) -> Tensor:
    """The change of E (lead + z)⁺ beyond its slope, when a move reveals a share of the variance of
    the standard normal z. It is the same for −lead and −move, and most precise below 0."""
    move, lead = move.where(lead < 0, -move), lead.abs().clamp(max=far).neg()
    after = hinge_mean(lead + move, (1 - share).clamp(min=1e-12).sqrt())
    slope: Tensor = torch.special.ndtr(lead)
    return after - hinge_mean(lead) - slope * move
