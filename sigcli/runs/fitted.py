"""A fitted rule with all that it needs: stored, loaded, scored elsewhere or run along a path."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from sigcli.core.batch import Batch
from sigcli.core.errors import InputError, listed
from sigcli.core.hardware import Hardware
from sigcli.core.noise import Stream
from sigcli.data.dataset import DataSet
from sigcli.data.history import History
from sigcli.data.training_record import TrainingRecord
from sigcli.runs import migrations
from sigcli.runs.answers import answer
from sigcli.runs.config import config_of, job_from
from sigcli.runs.files import DamagedFileError, checked
from sigcli.runs.imports import check_allowed, make_importable
from sigcli.runs.migrations import format1
from sigcli.runs.plan import flattened
from sigcli.runs.rolling import rolled
from sigcli.runs.tensors import RULE_FILE, SAMPLES_FILE, load_arrays, load_rule, save_arrays
from sigcli.solving.features import Encoding
from sigcli.solving.job import Job
from sigcli.solving.rule import Rule
from sigcli.solving.sampler import Paths
from sigcli.solving.setup import Setup
from sigcli.solving.training_range import TrainingRange

if TYPE_CHECKING:
    import pandas as pd

    from sigcli.data.observed import Observed

RANGE = "training_range"
RECORD = "seen"
SCORING_KEYS = (
    *("model", "seed", "tolerance", "accuracy", "target_gap", "sensitivities", "exposure"),
    *("plots", "hardware"),
    *(
        "paths.test",
        "paths.max_test",
        "signature.backend",
        "solver.bound",
        "solver.penalty_updates",
    ),
)
"""What may differ between the job that fitted a rule and a job that scores it."""


@dataclass(frozen=True, repr=False)
class FittedRule:
    job: Job
    """The job that fitted it, with every default settled."""
    rule: Rule[Any, Any]
    seen: TrainingRecord | None
    """The paths that it was fitted on, if they came from a data set."""
    training_range: TrainingRange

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

        A rule that was fitted on a history takes a series of any length, a `window` at a time.
        """
        from sigcli.data.observed import Calendar, observe

        setup = self.rule.setup
        if isinstance(setup.model, History):
            return rolled(self.rule, self._answers, path, columns, **dialect)
        today, grid = self.job.valuation_date, setup.fine_grid
        is_dated = today or setup.payoff.horizon or setup.model.event_times(grid.horizon)
        calendar = Calendar(today) if is_dated else None
        observed = observe(path, setup.channel_names, grid, columns, calendar=calendar, **dialect)
        names = [name for name in setup.channel_names if name in observed.frame]
        values = observed.frame[names].to_numpy(float)[:, :, None]
        return self._answers(values, names, observed.source, observed).drop(columns="path")

    @Hardware().activate()
    def batch(self, paths: "ArrayLike | Batch") -> "pd.DataFrame":
        """What the rule does on many paths, with a row for each `path` and `time`.

        `paths` is a `Batch`, or a (paths, times) or (paths, times, channels) array, with a time
        for each simulation step from today on.
        """
        setup = self.rule.setup
        if isinstance(paths, Batch):
            if len(paths.channels) != setup.fine_grid.steps + 1:
                raise InputError(f"paths: must be simulated on the rule's {setup.fine_grid}")
            paths = paths.channels.permute(2, 0, 1).cpu().numpy()
        values = np.asarray(paths, float)
        values = values[..., None] if values.ndim == 2 else values
        most = setup.fine_grid.steps + 1, len(setup.channel_names)
        if values.ndim != 3 or not values.size or (np.array(values.shape[1:]) > most).any():
            raise InputError(
                f"paths: has shape {np.shape(paths)}, and must be (paths, times, channels) with at "
                f"most {most[0]} times and the channels {listed(setup.channel_names)}"
            )
        return self._answers(
            values.transpose(1, 2, 0), setup.channel_names[: values.shape[2]], "paths"
        )

    @Hardware().activate()
    @torch.no_grad()
    def outcomes(self, paths: int | None = None) -> "pd.DataFrame":
        """A row for each test path, or for the first `paths` of them.

        A stopping rule gives the `exercise_time`, which is NaN if the option lapses, the `payoff`
        and the `discounted_payoff`. With a martingale it adds the `hedge_error`, which is that less
        the martingale's gain and today's fitted value, and the path's part in the `upper` bound.
        A policy gives the `cost` and, with a benchmark, that one's and the `saving`.
        """
        import pandas as pd

        setup = self.rule.setup
        if paths is not None and paths < 1:
            raise InputError(f"paths={paths}: must be at least 1")
        count = min(paths or math.inf, setup.paths.count(Stream.TEST))
        batches = setup.sampler.batches(
            Stream.TEST, 64 + self.rule.features.size, range(int(count))
        )
        frames = (
            pd.DataFrame({name: values.double().cpu() for name, values in outcome.items()})
            for outcome in map(self.rule.outcomes, batches)
        )
        return pd.concat(frames, ignore_index=True)

    @Hardware().activate()
    @torch.no_grad()
    def boundary(self) -> "pd.DataFrame":
        """The exercise region: on each date, the `low` and `high` end of the levels at which the
        rule exercises some path. A put's boundary is `high`, and a call's `low`. Where decisions
        depend on more than the level, the rule also holds some paths between the two."""
        import pandas as pd

        return pd.DataFrame(self.rule.boundary())

    def save(self, folder: Path) -> None:
        setup, numbers = self.rule.setup, self.rule.module.state_dict()
        arrays = {name: value.cpu().numpy() for name, value in numbers.items()}
        arrays |= {RECORD: self.seen.record} if self.seen else {}
        arrays[RANGE] = self.training_range.ends.numpy()
        description = {
            "config": config_of(self.job),
            "channels": setup.channel_names,
            "encoding": asdict(setup.encoding),
            "layout": setup.layout if isinstance(setup.layout, dict) else asdict(setup.layout),
            "fingerprint": self.seen and self.seen.fingerprint,
        }
        save_arrays(Path(folder) / RULE_FILE, arrays, description)

    def adapt(self, job: Job) -> Job:
        """On another file, all paths are for the test, but those that the rule was fitted on.
        Another model or accuracy needs its own number of them."""
        is_other = (job.model, job.accuracy) != (self.job.model, self.job.accuracy)
        if job.accuracy and is_other and job.paths.test == self.job.paths.test:
            job = job.model_copy(update={"paths": job.paths.model_copy(update={"test": None})})
        if job.solver.has_gap and (job.model, job.solver) != (self.job.model, self.job.solver):
            # A policy's targets were for its fit, and there may be no bound now.
            job = job.model_copy(update={"accuracy": None, "target_gap": None})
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
                f"model={model.label()}: has the channels {listed(model.channel_names)}, and "
                f"the stored rule needs {listed(names)}"
            )
        self.rule.setup.grid.check_meets(model.event_times(job.horizon), "the model's dividends")
        self.rule.check_serves(setup)

    def _is_new_file(self, job: Job) -> bool:
        if (fingerprint := fingerprint_of(job)) is None:
            return False
        seen = self._seen(job)
        return not seen or seen.fingerprint != fingerprint

    def _seen(self, job: Job) -> TrainingRecord | None:
        if self.seen and not len(self.seen.record):
            return format1.seen(self.seen.fingerprint, self.job, job)
        return self.seen

    def _answers(
        self,
        values: NDArray[Any],
        names: Sequence[str],
        source: str,
        observed: "Observed | None" = None,
    ) -> "pd.DataFrame":
        rule = (
            self.rule
            if self.job.hardware.device == "cpu"
            else self.rule.under(self.rule.setup.on_cpu())
        )
        return answer(rule, self.training_range, values, names, source, observed)


def fingerprint_of(job: Job) -> str | None:
    return job.model.fingerprint() if isinstance(job.model, DataSet) else None


def seen_by(job: Job) -> TrainingRecord | None:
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
    arrays, description = migrations.rule(
        arrays, description, samples=lambda: load_arrays(Path(folder) / SAMPLES_FILE)[0]
    )
    fingerprint, record = description["fingerprint"], arrays.pop(RECORD, np.empty(0))
    job = job_from(description["config"])
    assert job.steps and job.approximator
    signature = job.signature.model_copy(update={"backend": "native"})
    setup = job.setup(
        job.payoff, job.steps, signature, job.approximator, tuple(description["channels"])
    )
    encoding = checked(path, Encoding, description["encoding"])
    layout = checked(path, job.solver.layout_type, description["layout"])
    setup = replace(setup, encoding=encoding, layout=layout).on_cpu()
    with setup.hardware.activate():
        rule = job.solver.new_rule(setup)
    training_range = TrainingRange(torch.from_numpy(arrays.pop(RANGE)), job.model.underlyings)
    try:
        rule.module.load_state_dict(
            {name: torch.from_numpy(array) for name, array in arrays.items()}
        )
    except RuntimeError as error:
        raise DamagedFileError(
            f"{path}: does not fit its classes as they are now ({error})"
        ) from error
    rule.module.eval()
    seen = TrainingRecord(fingerprint, record) if fingerprint else None
    return FittedRule(job, rule, seen, training_range)
