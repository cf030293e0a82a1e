"""What an ``elman-narx`` model records in ``Interface.details``."""

from fixwing_trainer.details import DetailRecord, Details
from fixwing_trainer.trajectory.gate import PositionGate
from fixwing_trainer.trajectory.series import MotionLayout


class NetRecord(DetailRecord):
    kind: str
    hidden: int
    delays: int
    weights: int
    effective_parameters: float | None
    error: float
    stable: bool


class Geodetic(DetailRecord):
    """Two of the model's outputs are metres, which stand for the log's latitude and longitude."""

    latitude: int  # among the log's outputs
    longitude: int
    north: str  # the model's signals
    east: str
    radians: bool = False


class TrajectoryDetails(Details):
    layout: MotionLayout
    horizons: tuple[int, ...]
    net: NetRecord
    search: tuple[NetRecord, ...]
    horizon: int | None = None  # that the spec asked for, if it named just one
    gate: PositionGate | None = None
    geodetic: Geodetic | None = None
