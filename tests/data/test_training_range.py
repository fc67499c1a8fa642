"""The range beyond which a rule gives no answer."""

from pathlib import Path

import pytest
import torch

import sigcli
from sigcli.solving import training_range
from sigcli.solving.sampler import Sampler
from sigcli.solving.training_range import TrainingRange


@pytest.mark.parametrize(("train", "surveyed"), [(1024, 1024), (8192, 2048), (10**6, 8192)])
def test_a_small_job_surveys_few_paths_and_its_range_holds_fresh_ones(train, surveyed):
    counts = []

    class Counted(sigcli.Heston):
        def simulate(self, noise, grid):
            counts.append(noise.paths)
            return super().simulate(noise, grid)

    model, grid = Counted(), sigcli.Grid(2, 20)
    found = TrainingRange.of(Sampler(model, grid, sigcli.Paths(train=train), sigcli.Hardware(), 0))
    assert sum(counts) == surveyed
    fresh = model.simulate(sigcli.Noise(4096, seed=1), grid).channels
    assert found.reasons(fresh, model.channel_names, [0, 1]).astype(bool).mean() < 0.005
    fresh[10:, 0] *= 4
    assert found.reasons(fresh, model.channel_names, [0])[10].astype(bool).mean() > 0.99


def test_no_constant_acts_on_a_rule_that_was_stored_without_its_range(repository, monkeypatch):
    folder = Path(repository, "tests/storage/released/format1/heston")
    before = sigcli.load(folder).training_range.ends
    for name in ("LEAST_PATHS", "MOST_PATHS", "PATHS_PER_OUTLIER", "FEW_CHANNELS", "WIDENING"):
        monkeypatch.setattr(training_range, name, 1)
    monkeypatch.setattr(training_range, "MARGINS", (9, 9, 9, 9))
    assert torch.equal(sigcli.load(folder).training_range.ends, before)
