import pytest

from sigcli import FBM, Estimate, Grid, Paths


def test_numbers_as_people_type_them():
    assert FBM(hurst="1/16").hurst == 0.0625
    assert Paths(test=1e5).test == 100_000
    assert FBM(hurst="0.5/365").hurst == 0.5 / 365


def test_fractions_in_fields_without_a_range():
    class Own(FBM):
        weight: float = 1.0
        weights: tuple[float, ...] | None = None
        count: int = 1
        name: str = ""

    own = Own(weight="1/16", weights=["1/2", 3], count="6/2", name="1/16")
    assert (own.weight, own.weights, own.count, own.name) == (0.0625, (0.5, 3), 3, "1/16")
    for keys in ({"weight": "1/0"}, {"count": "1/2"}, {"weights": ["a/b"]}):
        with pytest.raises(ValueError, match="valid"):
            Own(**keys)


@pytest.mark.parametrize("hurst", [0, 1.5, float("nan"), "nan", "1/0", "half", True, None, [1]])
def test_a_bad_number_names_the_range(hurst):
    with pytest.raises(ValueError, match=r"in \(0, 1\]"):
        FBM(hurst=hurst)


def test_a_grid_of_days_ends_exactly_at_the_horizon():
    times = Grid(29 / 365, 29).times()
    assert (len(times), times[-1].item()) == (30, 29 / 365)


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        (Estimate(6.078612, 0.000163), "6.07861 ± 0.00016"),
        (Estimate(60786.1, 163), "60786 ± 163"),
        (Estimate(-1e-9, 0.02), "0.000 ± 0.020"),
        (Estimate(0, 0), "0.0000 ± 0.0000"),
    ],
)
def test_an_estimate_shows_the_digits_that_it_knows(estimate, text):
    assert str(estimate) == text
