"""The words and symbols that stand for keys and values in tables and figures."""

import re
from collections.abc import Iterable, Mapping

from sigcli.runs.plan import PlannedJob

# Symbols are Unicode's mathematical italics, which each format then writes in its own way.
# A key that is missing here reads well enough without its section and underscores.
DEFAULTS = {
    "horizon": "horizon 𝑇",
    "steps": "time steps",
    "paths.train": "training paths",
    "paths.validation": "validation paths",
    "paths.test": "test paths",
    "paths.max_test": "most test paths",
    "signature.depth": "depth 𝑁",
    "signature.kind": "features",
    "signature.kind=logsignature": "log-signature",
    "signature.with_state": "features",
    "signature.with_state=true": "signature and state",
    "signature.with_state=false": "signature alone",
    "signature.fading": "half-lives",
    "signature.fading=true": "fading terms",
    "signature.fading=false": "no fading terms",
    "signature.backend": "back end",
    "hardware=cpu": "CPU",
    "hardware=cuda": "GPU",
    "hardware.dtype": "precision",
    "hardware.memory_gb": "memory (GB)",
    "model=gbm": "GBM",
    "model=fbm": "fBM",
    "model=heston": "Heston",
    "model=rough_heston": "rough Heston",
    "model=rough_bergomi": "rough Bergomi",
    "model=merton": "Merton",
    "model=mean_reverting": "mean-reverting",
    "model=recorded": "recorded paths",
    "model=history": "one history",
    "model.spot": "spot 𝑆₀",
    "model.rate": "interest rate 𝑟",
    "model.dividend": "dividend yield 𝑞",
    "model.volatility": "volatility σ",
    "model.correlation": "correlation ρ",
    "model.hurst": "Hurst index 𝐻",
    "model.v0": "initial variance 𝑣₀",
    "model.kappa": "mean reversion κ",
    "model.theta": "long-run variance θ",
    "model.vol_of_vol": "vol of vol",
    "model.eta": "vol of vol η",
    "model.rho": "correlation ρ",
    "model.forward_variance": "forward variance ξ₀",
    "model.jump_intensity": "jump intensity λ",
    "payoff=asian_put": "Asian put",
    "payoff=asian_call": "Asian call",
    "payoff=max_call": "max-call",
    "payoff.waiting": "waiting time",
    "payoff.knock_out": "knock-out range",
    "payoff.strike": "strike 𝐾",
    "payoff.y0": "initial state 𝑦₀",
    "claim=asian_put": "Asian put",
    "claim=asian_call": "Asian call",
    "claim.strike": "strike 𝐾",
    "objective=cvar": "CVaR",
    "objective.aversion": "risk aversion 𝑎",
    "solver.martingale=brownian": "Brownian",
    "solver.fit=sgd": "SGD",
    "solver.time_varying": "coefficients",
    "solver.time_varying=true": "time-varying",
    "solver.time_varying=false": "constant",
    "solver.closed_loop": "policy",
    "solver.closed_loop=true": "closed loop",
    "solver.closed_loop=false": "open loop",
    "method=time_varying": "time-varying",
    "method=time_varying_fading": "time-varying, fading",
    "method=linear_fading": "linear, fading",
    "method=deep_fading": "deep, fading",
    "approximator=rff": "random Fourier features",
    "approximator=mlp": "MLP",
    "approximator=resnet": "ResNet",
}
PLAIN_VALUES = {"true": "yes", "false": "no", "null": "default"}
SYMBOL = re.compile(r"(?<= )[A-Za-z𝐴-𝑧Α-ω][₀-₉]?$")


class Labels:
    def __init__(self, own: Mapping[str, str], swept: Iterable[str] = ()) -> None:
        """`own` are an experiment's, under `KEY`, `KEY=VALUE` or the name of an estimate."""
        self._known = DEFAULTS | dict(own)
        names = {key: self.key(key) for key in swept}
        for key, name in names.items():
            if key not in own and list(names.values()).count(name) > 1:
                self._known[key] = words(key.replace(".", " "))

    def key(self, key: str, default: str = "") -> str:
        """Such as "Hurst index 𝐻"."""
        return self._known.get(key, default or words(key.rpartition(".")[2]))

    def value(self, key: str, text: str) -> str:
        """Such as "1/16" or "rough Heston", from the value as it was typed."""
        if known := self._known.get(f"{key}={text}"):
            return known
        if re.fullmatch(r"-?\d*\.\d+(e.+)?|-?\d+e[-+]?\d+", text):
            return f"{float(text):.12g}"
        # Only the options of a group are names. Any other text is the user's, such as a file.
        return PLAIN_VALUES.get(text, text if "." in key else words(text))

    def setting(self, key: str, text: str) -> str:
        """Such as "𝐻 = 1/16", "exercise dates: 4" or "rough Heston"."""
        value = self.value(key, text)
        if symbol := SYMBOL.search(self.key(key)):
            return f"{symbol[0]} = {value}"
        is_name = f"{key}={text}" in self._known or ("." not in key and value == words(text))
        return value if is_name and value[:1].isalpha() else f"{self.key(key)}: {value}"

    def of(self, job: PlannedJob, key: str) -> str:
        """A job's value of a swept key, which another sweep of its experiment may lack."""
        return self.value(key, job.labels[key]) if key in job.labels else PLAIN_VALUES["null"]


def words(name: str) -> str:
    return name.replace("_", " ")


def sentence(text: str) -> str:
    """With a capital, unless it starts with a symbol or with a name like fBM."""
    plain = re.match(r"[a-z]{2,}\b", text)
    return f"{text[0].upper() if plain else text[0]}{text[1:].rstrip('.')}."
