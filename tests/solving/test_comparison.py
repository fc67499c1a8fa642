import math

import pytest

import sigcli
from sigcli.solving.comparison import is_convincing, validated_gain


@pytest.mark.parametrize(
    ("mean", "paths", "convincing"),
    [(1, 256, True), (-1, 256, False), (0.05, 4096, True), (0, 2**15, False)],
)
def test_paths_are_drawn_while_the_sign_of_a_gain_is_in_doubt(mean, paths, convincing):
    solver, counts = sigcli.LinearControl(), sigcli.Paths(validation=256)
    job = sigcli.Job(model=sigcli.FBM(), payoff=sigcli.Tracking(), solver=solver, steps=2, paths=counts)  # fmt: skip
    setup, seen = solver.plan(job), []

    def measure(batch):
        seen.extend(batch.channels[-1, 0].tolist())
        return {"gain": mean + batch.channels[-1, 0]}

    gain = validated_gain(setup, measure, 1, most_paths=2**15)
    assert paths <= len(seen) <= (4 * paths if 0 < mean < 1 else paths)
    assert gain.value == pytest.approx(mean + sum(seen) / len(seen), abs=1e-6)
    assert gain.stderr == pytest.approx(1 / math.sqrt(len(seen)), rel=0.15)
    assert is_convincing(gain, setup) == convincing
