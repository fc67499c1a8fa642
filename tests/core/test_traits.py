import sigcli


class Renamed(sigcli.Heston):
    kappa: float = 3.0


class OwnState(sigcli.Heston):
    def state(self, channels, grid):
        return [channels[:, 0]]


class Resimulating:
    def simulate(self, noise, grid):
        return super().simulate(noise, grid)


def test_a_subclass_that_overrides_nothing_has_every_trait():
    assert Renamed.trusted and Renamed.thread_safe and Renamed.sufficient_state
    assert Renamed.weak_order == sigcli.Heston.weak_order


def test_an_override_ends_only_the_traits_that_describe_it():
    assert not (OwnState.trusted or OwnState.thread_safe or OwnState.sufficient_state)
    assert OwnState.risk_neutral
    assert OwnState.weak_order == sigcli.Heston.weak_order


def test_a_mixin_counts_as_an_override():
    class Mixed(Resimulating, sigcli.GBM):
        pass

    assert not Mixed.risk_neutral
    assert Mixed.weak_order == sigcli.Model.weak_order


def test_a_trait_can_be_stated_again_and_is_then_inherited():
    class Stated(Resimulating, sigcli.GBM):
        weak_order = None

    class Child(Stated):
        pass

    assert Child.weak_order is None
    assert not Child.risk_neutral


def test_a_law_lapses_with_any_method_that_makes_the_prices():
    class Percent(sigcli.GBM):
        def after_dividends(self, prices, grid):
            return prices

    class Skewed(sigcli.GBM):
        def _excess_returns(self, normals, grid):
            return normals

    for model in (Percent, Skewed):
        assert not model.risk_neutral and model.log_characteristic_function is None
