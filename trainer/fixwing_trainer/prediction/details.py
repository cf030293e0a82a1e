"""What a predictor records of its training."""

from fixwing_trainer.angles import Angles
from fixwing_trainer.details import Details


class PredictorDetails(Details):
    """What every kind has. Its other options are stored beside these, as training settled them."""

    horizon: int
    lags: int
    penalty: float = 0.0
    uses_cell: list[bool]  # by output: whether a net, of any kind, corrects the line
    angles: Angles = Angles()
