"""An objective of your own."""

from torch import Tensor

from sigcli import Objective


class Shortfall(Objective):
    """The mean square of what is lost beyond the premium."""

    premium: float = 10.0

    def risk(self, losses: Tensor, weights: Tensor) -> Tensor:
        return weights @ (losses - self.premium).relu().square()
