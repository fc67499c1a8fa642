from sigcli import InputError


def test_an_error_knows_its_keys_and_moves_them_to_another_section():
    lines = [
        "payoff.strike=0: must be positive",
        "payoff=put: needs one asset",
        "payoffs.csv: is empty",
    ]
    error = InputError(*lines)
    assert error.keys == ("payoff.strike", "payoff", "payoffs.csv")
    moved = error.moved("payoff", "claim").problems
    assert moved == ("claim.strike=0: must be positive", "claim=put: needs one asset", lines[2])
