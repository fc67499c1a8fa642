"""A fitted rule with all that it needs: stored, loaded, scored elsewhere or run along a path."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.hardware import Hardware
from sigcli.core.noise import Stream
from sigcli.data.dataset import DataSet
from sigcli.data.seen import Seen
from sigcli.runs import format1
from sigcli.runs.config import config_of, job_from
from sigcli.runs.files import DamagedFileError
from sigcli.runs.imports import check_allowed, make_importable
from sigcli.runs.plan import flattened
from sigcli.runs.tensors import RULE_FILE, load_rule, save_arrays
from sigcli.solving.job import Job
from sigcli.solving.rule import Rule
from sigcli.solving.sampler import Paths
from sigcli.solving.setup import Setup

if TYPE_CHECKING:
    import pandas as pd

    from sigcli.data.observed import Observed

RECORD = "seen"
SCORING_KEYS = (
    *("model", "seed", "tolerance", "plots", "hardware"),
    *("paths.test", "paths.max_test", "signature.backend"),
)
"""What may differ between the job that fitted a rule and a job that scores it."""


@dataclass(frozen=True, repr=False)
class FittedRule:
    job: Job
    """The job that fitted it, with every default settled."""
    rule: Rule[Any, Any]
    seen: Seen | None
    """The paths that it was fitted on, if they came from a data set."""

    def __repr__(self) -> str:
        return f"FittedRule({self.rule.setup.payoff.describe(self.rule.setup.grid)})"

    @Hardware().activate()
    def __call__(
        self, path: Any, columns: Mapping[str, str | int] | None = None, **dialect: str | None
    ) -> "pd.DataFrame":
        """What the rule does at each time of one path, which may be unfinished.

        `path` is a file, a DataFrame, a Series, or a (times,) or (times, channels) array, with a
        row for each simulation step from today on. `columns` gives the header of the time or of a
        channel, as in {"price": "Close"}. A CSV file may need a `delimiter` or a `decimal`.
        """
        import pandas as pd

        from sigcli.data.observed import observe

        setup, features = self.rule.setup, self.rule.features
        observed = observe(path, setup.channel_names, setup.fine_grid, columns, **dialect)
        channels = self._padded(observed)
        if isinstance(setup.model, DataSet):
            channels = setup.model.rebased(channels)
        if not (finite := features(channels).isfinite().all(1)[:, 0]).all():
            time = int((~finite).nonzero()[0]) * features.every * setup.fine_grid.dt
            raise InputError(
                f"{observed.source}: at time {time:g} the rule cannot compute its features; "
                "prices must be positive, and variances not negative"
            )
        with torch.no_grad():
            steps, found = self.rule.apply(channels)
        if steps != list(range(len(steps))):
            observed.refuse_if_dates(len(steps) - 1, setup.fine_grid.steps)
        seen = observed.frame.iloc[[step for step in steps if step < len(observed.frame)]]
        answers = {name: values[: len(seen), 0] for name, values in found.items()}
        return pd.concat([seen.reset_index(drop=True), pd.DataFrame(answers)], axis=1)

    def save(self, folder: Path) -> None:
        setup, numbers = self.rule.setup, self.rule.module.state_dict()
        arrays = {name: value.cpu().numpy() for name, value in numbers.items()}
        arrays |= {RECORD: self.seen.record} if self.seen else {}
        description = {
            "config": config_of(self.job),
            "channels": setup.channel_names,
            "layout": setup.layout,
            "fingerprint": self.seen and self.seen.fingerprint,
        }
        save_arrays(Path(folder) / RULE_FILE, arrays, description)

    def adapt(self, job: Job) -> Job:
        """On another file, all paths are for the test, but those that the rule was fitted on."""
        if not self._is_new_file(job):
            return job
        model, seen = job.model, self._seen(job)
        if seen and isinstance(model, DataSet):
            model = model.without(seen)
        kept = {key: value for key, value in job.paths if value != getattr(self.job.paths, key)}
        paths = Paths(**kept | {"train": 2, "validation": 2})
        return job.model_copy(update={"model": model, "paths": paths})

    def check_serves(self, job: Job, setup: Setup[Any]) -> None:
        fitted, asked = flattened(config_of(self.job)), flattened(config_of(job))
        free = (*SCORING_KEYS, "paths") if self._is_new_file(job) else SCORING_KEYS
        for key, value in asked.items():
            if value != fitted.get(key) and not key.startswith(free):
                raise InputError(
                    f"{key}={value}: the stored rule was fitted with {fitted.get(key)}, and only "
                    f"{', '.join(SCORING_KEYS)} can change without fitting again"
                )
        names, model = self.rule.setup.channel_names, setup.model
        if model.channel_names[: len(names)] != names:
            raise InputError(
                f"model={model.label()}: has the channels {', '.join(model.channel_names)}, and "
                f"the stored rule needs {', '.join(names)}"
            )
        self.rule.check_serves(setup)

    def _is_new_file(self, job: Job) -> bool:
        if (fingerprint := fingerprint_of(job)) is None:
            return False
        seen = self._seen(job)
        return not seen or seen.fingerprint != fingerprint

    def _seen(self, job: Job) -> Seen | None:
        if self.seen and not len(self.seen.record):
            return format1.seen(self.seen.fingerprint, self.job, job)
        return self.seen

    def _padded(self, observed: "Observed") -> Tensor:
        """The path, held at its last value to the horizon. No answer so far depends on that."""
        setup, features = self.rule.setup, self.rule.features
        names = setup.channel_names
        needed = {*features.columns, *range(setup.model.underlyings)}
        needed = set(range(len(names))) if setup.signature.with_state else needed
        if missing := [names[c] for c in sorted(needed) if names[c] not in observed.frame]:
            present = ",".join(name for name in names if name in observed.frame)
            remedy = f"or refit with signature.with_state=false 'signature.channels=[{present}]'"
            raise InputError(
                f"{observed.source}: has no column {', '.join(missing)}, which the rule needs; "
                f"add it{f', {remedy}' if names[0] in observed.frame else ''}"
            )
        values = observed.frame.reindex(columns=names, fill_value=0.0).to_numpy(float, copy=True)
        rows = torch.arange(setup.fine_grid.steps + 1).clamp(max=len(values) - 1)
        return torch.from_numpy(values)[rows, :, None].to(features.channel_sizes)


def fingerprint_of(job: Job) -> str | None:
    return job.model.fingerprint() if isinstance(job.model, DataSet) else None


def seen_by(job: Job) -> Seen | None:
    paths = job.paths.count(Stream.TRAIN) + job.paths.count(Stream.VALIDATION)
    return job.model.seen(paths) if isinstance(job.model, DataSet) else None


def load(folder: str | Path | None, config_dir: str | Path | None = None) -> FittedRule:
    """The rule that is stored in a job's folder, on the CPU.

    A rule with classes of your own needs their folder as `config_dir`, unless you have imported
    their modules. No other module is imported on the word of the file.
    """
    if folder is None:
        raise InputError("folder=None: that result was not stored; give `solve` a folder")
    if (own := None if config_dir is None else Path(config_dir)) is not None:
        make_importable(own)
    path = Path(folder) / RULE_FILE
    arrays, description = load_rule(Path(folder))
    check_allowed(path, description["config"], own)
    if description["format"] == 1:
        arrays, description = format1.rule(arrays, description)
    fingerprint, record = description["fingerprint"], arrays.pop(RECORD, np.empty(0))
    job = job_from(description["config"])
    assert job.steps and job.approximator
    signature = job.signature.model_copy(update={"backend": "native"})
    setup = job.setup(
        job.payoff, job.steps, signature, job.approximator, tuple(description["channels"])
    )
    on_cpu = job.hardware.model_copy(update={"device": "cpu"})
    with on_cpu.activate():
        rule = job.solver.new_rule(replace(setup, hardware=on_cpu, layout=description["layout"]))
    try:
        rule.module.load_state_dict(
            {name: torch.from_numpy(array) for name, array in arrays.items()}
        )
    except RuntimeError as error:
        raise DamagedFileError(
            f"{path}: does not fit its classes as they are now ({error})"
        ) from error
    rule.module.eval()
    return FittedRule(job, rule, Seen(fingerprint, record) if fingerprint else None)
