"""A fitted rule with all that it needs: stored, loaded, scored elsewhere or run along a path."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sigcli.config import config_of, job_from
from sigcli.control.dynamics import Dynamics
from sigcli.control.policies import Policy
from sigcli.core.errors import InputError
from sigcli.data.observed import Observed, observe
from sigcli.job import Job
from sigcli.models.recorded import Recorded
from sigcli.problem import Paths, Problem
from sigcli.stopping.bounds import decisions
from sigcli.stopping.contract import discounts, underlying_on_dates
from sigcli.stopping.rule import StoppingRule
from sigcli.storage.files import DamagedFileError
from sigcli.storage.tensors import RULE_FILE, load_rule, save_arrays

if TYPE_CHECKING:
    import pandas as pd

SCORING_KEYS = (
    *("model", "seed", "tolerance", "plots", "hardware"),
    *("paths.test", "paths.max_test", "signature.backend"),
)
"""What may differ between the job that fitted a rule and a job that scores it."""


@dataclass(frozen=True, repr=False)
class FittedRule:
    job: Job
    """The job that fitted it, with every default settled."""
    problem: Problem[Any]
    module: StoppingRule | Policy
    facts: dict[str, Any]
    """The model's `stored_facts` at the time of fitting."""

    def __repr__(self) -> str:
        return f"FittedRule({self.problem.payoff.describe(self.problem.grid)})"

    def __call__(self, path: Any, **dialect: str | None) -> "pd.DataFrame":
        """What the rule does at each time of one path, which may be unfinished.

        `path` is a file, a DataFrame with a column a channel, or a (times,) or (times, channels)
        array, with a row for each simulation step from today on. A CSV file may need a `delimiter`
        or a `decimal`.
        """
        import pandas as pd

        observed = observe(
            path, self.problem.model.channel_names, self.problem.fine_grid, **dialect
        )
        channels, every = self._padded(observed), self.module.features.every
        if not (finite := self.module.features(channels).isfinite().all(1)[:, 0]).all():
            time = int((~finite).nonzero()[0]) * every * self.problem.fine_grid.dt
            raise InputError(
                f"{observed.source}: at time {time:g} the rule cannot compute its features; "
                "prices must be positive, and variances not negative"
            )
        with torch.no_grad():
            if isinstance(self.module, Policy):
                columns = _controlled(self.module, channels)
            else:
                columns = self._stopped(self.module, channels)
                every *= self.module.rows_per_date
        seen = observed.frame.iloc[::every].reset_index(drop=True)
        answers = pd.DataFrame({name: pd.Series(values) for name, values in columns.items()})
        return pd.concat([seen, answers[: len(seen)]], axis=1)

    def save(self, folder: Path) -> None:
        arrays = {name: value.cpu().numpy() for name, value in self.module.state_dict().items()}
        description = {"config": config_of(self.job), "model": self.facts}
        save_arrays(Path(folder) / RULE_FILE, arrays, description)

    def scoring(self, job: Job, problem: Problem[Any]) -> StoppingRule | Policy:
        """A copy for another job's paths and hardware. Its features keep the fitted model."""
        self.check_serves(job, problem)
        module = copy.deepcopy(self.module)
        module.to(job.hardware.device, getattr(module, "required_dtype", job.hardware.torch_dtype))
        module.features.signature = problem.signature
        if isinstance(module, Policy):
            module.dynamics = Dynamics(problem)
        return module

    def adapt(self, job: Job) -> Job:
        """On a file that the rule has not seen, no paths need to be held back from the test."""
        if not self._is_new_file(job):
            return job
        kept = {key: value for key, value in job.paths if value != getattr(self.job.paths, key)}
        return job.model_copy(update={"paths": Paths(**kept | {"train": 2, "validation": 2})})

    def check_serves(self, job: Job, problem: Problem[Any]) -> None:
        fitted, asked = _flat(config_of(self.job)), _flat(config_of(job))
        free = (*SCORING_KEYS, "paths") if self._is_new_file(job) else SCORING_KEYS
        for key, value in asked.items():
            if value != fitted.get(key) and not key.startswith(free):
                raise InputError(
                    f"{key}={value}: the stored rule was fitted with {fitted.get(key)}, and only "
                    f"{', '.join(SCORING_KEYS)} can change without fitting again"
                )
        names, model = self.problem.model.channel_names, problem.model
        if model.channel_names[: len(names)] != names:
            raise InputError(
                f"model={model.label()}: has the channels {', '.join(model.channel_names)}, and "
                f"the stored rule needs {', '.join(names)}"
            )
        if isinstance(self.module, StoppingRule):
            self.module.check_noise(problem)

    def _is_new_file(self, job: Job) -> bool:
        return isinstance(job.model, Recorded) and job.model.stored_facts() != self.facts

    def _padded(self, observed: Observed) -> Tensor:
        """The path, held at its last value to the horizon. No answer so far depends on that."""
        names, features = self.problem.model.channel_names, self.module.features
        needed = {*features.columns, *range(self.problem.model.underlyings)}
        needed = set(range(len(names))) if self.problem.signature.with_state else needed
        if missing := [names[c] for c in sorted(needed) if names[c] not in observed.frame]:
            present = ",".join(name for name in names if name in observed.frame)
            remedy = f"or refit with signature.with_state=false 'signature.channels=[{present}]'"
            raise InputError(
                f"{observed.source}: has no column {', '.join(missing)}, which the rule needs; "
                f"add it{f', {remedy}' if names[0] in observed.frame else ''}"
            )
        values = observed.frame.reindex(columns=names, fill_value=0.0).to_numpy(float, copy=True)
        rows = torch.arange(self.problem.fine_grid.steps + 1).clamp(max=len(values) - 1)
        return torch.from_numpy(values)[rows, :, None].to(features.channel_sizes)

    def _stopped(self, rule: StoppingRule, channels: Tensor) -> dict[str, list[Any]]:
        underlying, continuation = underlying_on_dates(self.problem, channels), rule(channels)
        offered, stop = decisions(self.problem, rule, underlying, continuation)
        discount = discounts(self.problem, channels)
        rewards, stops = (offered.rewards / discount)[:, 0].tolist(), stop[:, 0].tolist()
        lapses = self.problem.payoff.nonnegative and rewards[-1] <= 0
        choices = ["exercise" if stop else "hold" for stop in stops[:-1]]
        return {
            "payoff": rewards,
            "continuation": (continuation / discount[:-1])[:, 0].tolist(),
            "decision": [*choices, "lapse" if lapses else "exercise"],
        }


def load(folder: str | Path) -> FittedRule:
    """The rule that is stored in a job's folder, on the CPU."""
    path = Path(folder) / RULE_FILE
    arrays, description = load_rule(Path(folder))
    job = job_from(description["config"])
    # The rule fitted in its own budget once, and planning must not ask again.
    anywhere = job.hardware.model_copy(update={"device": "cpu", "memory_gb": 1e5})
    changes = {
        "hardware": anywhere,
        "signature": job.signature.model_copy(update={"backend": "native"}),
        "model": job.model.restored(description["model"]),
    }
    problem = job.solver.plan(job.model_copy(update=changes))
    module = job.solver.new_rule(problem)
    try:
        module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except RuntimeError as error:
        raise DamagedFileError(
            f"{path}: does not fit its classes as they are now ({error})"
        ) from error
    assert isinstance(module, StoppingRule | Policy)
    return FittedRule(job, problem, module.eval(), description["model"])


def _controlled(policy: Policy, channels: Tensor) -> dict[str, list[Any]]:
    trajectory, columns = policy(channels), {}
    for name, components in (("state", trajectory.states), ("control", trajectory.controls)):
        for number, component in enumerate(components, start=1):
            columns[name if len(components) == 1 else f"{name}_{number}"] = component[:, 0].tolist()
    return columns


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, part in config.items():
        flat |= (
            {f"{name}.{k}": v for k, v in part.items()} if isinstance(part, dict) else {name: part}
        )
    return flat
