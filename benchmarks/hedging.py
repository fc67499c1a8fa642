"""A short call with trading costs under the entropic risk, beside PFHedge.

Both libraries get one thread, are timed in processor seconds, and are scored by the code below on
the same fresh paths. PFHedge has its README's network, inputs and optimiser.
"""

import math
import time
from collections.abc import Iterator

import torch
from pfhedge.instruments import BrownianStock, EuropeanOption
from pfhedge.nn import EntropicRiskMeasure, Hedger, MultiLayerPerceptron
from torch import Tensor

import sigcli
from benchmarks.timing import print_header, print_row

STEPS, DAY, COST, AVERSION, SPOT = 30, 1 / 365, 0.005, 0.1, 100
LEAST_RISK = 2.6309
PATHS = 2**16
PEER_SECONDS, PEER_EPOCHS, PEER_PATHS = 30, 10, 1000
UPDATES = (1, 2, 4, 8, 16, 32, None)


def fresh_prices() -> Tensor:
    """(steps + 1, paths)"""
    normals = torch.randn(STEPS, PATHS, generator=torch.Generator().manual_seed(1))
    returns = 0.2 * math.sqrt(DAY) * normals - 0.02 * DAY
    return SPOT * torch.nn.functional.pad(returns, (0, 0, 1, 0)).cumsum(0).exp()


def risk(prices: Tensor, positions: Tensor) -> float:
    """The mean gain is known to be 0, and serves as a control variate."""
    prices, positions = prices.double(), positions.double()
    gains = (positions * prices.diff(dim=0)).sum(0)
    trades = positions.diff(dim=0, prepend=0 * positions[:1]).abs()
    payoffs = (prices[-1] - SPOT).relu()
    losses = payoffs - gains + COST * (trades * prices[:-1]).sum(0)
    price = SPOT * math.erf(0.1 * math.sqrt(STEPS * DAY / 2))
    sampled = (AVERSION * losses).exp().mean().log() / AVERSION
    return float(sampled + gains.mean() - (payoffs.mean() - price))


def with_pfhedge(prices: Tensor) -> Iterator[tuple[float, float]]:
    """Its prices start at 1. Rounding must not give its maturity a further step."""
    torch.manual_seed(0)
    stock = BrownianStock(sigma=0.2, cost=COST, dt=DAY)
    option = EuropeanOption(stock, maturity=STEPS * DAY * (1 - 1e-9))
    inputs = ["log_moneyness", "time_to_maturity", "volatility", "prev_hedge"]
    network = MultiLayerPerceptron(len(inputs))
    hedger = Hedger(network, inputs, EntropicRiskMeasure(AVERSION * SPOT))
    optimiser, spent = torch.optim.Adam(hedger.parameters()), 0.0
    while spent < PEER_SECONDS:
        # It is scored often at first, when it still learns quickly.
        epochs, start = PEER_EPOCHS * (1 + int(spent)), time.process_time()
        hedger.fit(option, None, epochs, PEER_PATHS, 1, optimiser, None, False, False)
        spent += time.process_time() - start
        assert stock.spot.shape[1] == STEPS + 1
        stock.register_buffer("spot", prices.T / SPOT)
        with torch.no_grad():
            yield spent, risk(prices, hedger.compute_hedge(option)[:, 0, :-1].T)


def with_sigcli(prices: Tensor, updates: int | None) -> tuple[float, float]:
    job = sigcli.Job(
        model=sigcli.GBM(rate=0),
        payoff=sigcli.Hedge(trading_cost=COST),
        claim=sigcli.Call(),
        objective=sigcli.Entropic(aversion=AVERSION),
        solver=sigcli.DeepHedging(),
        approximator=sigcli.MLP(updates=updates),
        paths=sigcli.Paths(test=2),
        horizon=STEPS * DAY,
        steps=STEPS,
    )
    start = time.process_time()
    policy = sigcli.solve(job)[1].rule.module
    spent = time.process_time() - start
    with torch.no_grad():
        positions = [policy(part[:, None].contiguous())[:, 0] for part in prices.split(4096, 1)]
    return spent, risk(prices, torch.cat(positions, 1))


def main() -> None:
    torch.set_num_threads(1)
    prices = fresh_prices()
    with_sigcli(prices, UPDATES[0])  # Compiles the signature kernel.
    ours = [with_sigcli(prices, updates) for updates in UPDATES]
    theirs = list(with_pfhedge(prices))
    best = min(found for _, found in theirs)
    # Its risk wanders from epoch to epoch, so coming within 0.005 of its best counts.
    reached = next(spent for spent, found in theirs if found <= best + 0.005)
    matched = next((run for run in ours if run[1] <= best), (math.inf, math.nan))
    print_header(f"Hedging with costs; the least risk is {LEAST_RISK}", ["", "seconds", "risk"])
    for name, (spent, found) in {
        "PFHedge, near its best": (reached, best),
        "PFHedge, at the end": theirs[-1],
        "sigcli, first below that best": matched,
        "sigcli, by default": ours[-1],
    }.items():
        print_row([name, f"{spent:.2f}", f"{found:.4f}"])
    print(f"\nsigcli gets there {reached / matched[0]:.0f} times sooner.")


if __name__ == "__main__":
    main()
