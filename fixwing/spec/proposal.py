"""Which of a log's signals suit a model. Where none plainly does, ``init`` asks."""

import re
from collections.abc import Sequence

from fixwing.families import AUTO
from fixwing.logs.summary import LogSummary, SignalSummary

_MOST_INPUTS = 8
_MOST_CLASSES = 16
_BOOKKEEPING = (
    r"(?i)(^|\.)(sample|cycle|index|row|step|id|loopIteration|unnamed.*|(utc |lcl )?date.*)$"
    r"|timestamp|(Time|Sample)[UM]S$|device_id|_count(er)?$"
)
# Each list has the best source first. A proposal takes its signals from one of them.
_RAW_GYROS = (r"^sensor_gyro_fifo\.[xyz]$", r"^GYR1?\.Gyr[XYZ]$", r"^ISBD_gyro\.[xyz]$")
_GYROS = (
    r"^vehicle_angular_velocity\.xyz\[",
    r"^IMU\.Gyr[XYZ]$",
    r"^sensor_combined\.gyro_rad\[",
    r"^gyro(ADC|Data)\[",
    r"(?i)^(\w+\.)?(gyro?[_ ]?(x|y|z|roll|pitch|yaw)|w[xyz]$)",
)
_ACCELEROMETERS = (
    r"^vehicle_acceleration\.xyz\[",
    r"^IMU\.Acc[XYZ]$",
    r"^sensor_combined\.accelerometer_m",
    r"^accSmooth\[",
)
_ATTITUDE = (r"^ATT\.(Roll|Pitch)$", r"^vehicle_attitude\.(roll|pitch)_deg$", r"(?i)^(roll|pitch)(_deg|_rad)?$")
_POSITIONS = (
    r"(?i)^(east|north|up)_m$",
    r"^vehicle_local_position\.[xyz]$",
    r"^[EXN]KF1\.P[NED]$",
    r"^(POS|vehicle_global_position)\.(east|north)_m$",
    r"^(GPS[._]|vehicle_gps_position\.)(east|north)_m$",
)
_STICKS = (
    r"(?i)^(stick.*|(throttle|pedal|aileron|elevator|rudder|(roll|pitch|yaw)_set)(_[a-z]+)?)$",
    r"^RCIN\.C[1-4]$",
    r"^manual_control_setpoint\.(roll|pitch|yaw|throttle|[xyzr])$",
    r"^rcCommand\[",
    r"^(vehicle_attitude_setpoint\.(\w+_d_deg|thrust_body\[2\])|ATT\.Des\w+)$",
)
_HEADING = (r"(?i)^(heading(_deg)?|ATT\.Yaw|vehicle_local_position\.heading)$",)
_MODE = (r"^(MODE\.Mode|vehicle_status\.nav_state)$",)
_ENGINE_HEAT = (
    r"(?i)(?<![a-z])(egt|tgt|itt|tot|t4\d|t50?(?!\d))(?![a-z])|exhaust.*temp|turbine.*temp",
    r"(?i)(?<![a-z])(cht|tit)(?![a-z])|cylinder.*temp|engine.*temp",
    r"(?i)^ESC\.(Mot)?Temp$|esc\[0\]\.esc_temperature$|motor.*temp",
)
_NOT_ENGINE_HEAT = (
    r"(?i)mag|compass|imu|gyr|acc|baro|board|cpu|mcu|sensor|bat|ambient|cabin|outside|(?<![a-z])[ost]at(?![a-z])"
)
_TEMPERATURES = ("degC", "degF", "degR", "K")

_WANTED = {
    "online-rbf": "an engine's temperature, and what drives it, such as shaft speed and fuel flow",
    "elman-narx": "a position or another response, and the commands that drive it",
    "rs-ga-bp": "a column of labels, and the motion that tells them apart",
}


def wanted_by(model: str) -> str:
    return _WANTED.get(model, "a signal that oscillates, such as a gyro's")


class Proposer:
    def __init__(self, model: str, summary: LogSummary, outputs: Sequence[str] = ()) -> None:
        """``outputs`` are those that the user has named."""
        self._summary = summary
        every = [signal for topic in summary.topics for signal in topic.signals]
        varying = [signal for signal in every if signal.low != signal.high or len(signal.labels) > 1]
        self._signals = [signal for signal in varying if not re.search(_BOOKKEEPING, signal.name)]
        # The columns of a table were chosen for the job. An autopilot logs all that it has.
        names = {signal.name for signal in every}
        self._is_table = len(summary.topics) == 1 and not summary.topics[0].name and "loopIteration" not in names
        wanted = [signal for signal in self._signals if (signal.name in outputs if outputs else self._is_table)]
        has_labels = any(2 <= len(signal.labels) <= _MOST_CLASSES for signal in wanted)
        self._model = "rs-ga-bp" if model == AUTO and has_labels else model

    def _named(self, sources: Sequence[str], among: Sequence[SignalSummary] | None = None) -> list[str]:
        signals = self._signals if among is None else among
        found = ([signal.name for signal in signals if re.search(source, signal.name)] for source in sources)
        return next(filter(None, found), [])

    def outputs(self, inputs: list[str]) -> list[str]:
        free = [signal for signal in self._signals if signal.name not in inputs]
        numbers = [signal for signal in free if not signal.labels]
        columns = numbers if self._is_table else []
        if self._model == "rs-ga-bp":
            texts = [signal.name for signal in free if self._is_table and 2 <= len(signal.labels) <= _MOST_CLASSES]
            classes = [
                signal.name
                for signal in columns
                if signal.whole and (signal.high or 0) - (signal.low or 0) < _MOST_CLASSES
            ]
            return (texts or classes or self._named(_MODE, free))[-1:]
        if self._model == "online-rbf":
            heat = [signal for signal in numbers if signal.unit in ("", *_TEMPERATURES)]
            others = [
                signal.name
                for signal in columns
                if signal.unit in _TEMPERATURES and not re.search(_NOT_ENGINE_HEAT, signal.name)
            ]
            return (self._named(_ENGINE_HEAT, heat) or others)[-1:]
        if self._model == "elman-narx":
            # With no position, a craft's rates still follow its sticks.
            response = [signal.name for signal in columns[-1:]] or self._named(_GYROS, numbers)
            positions = [self._named([source], numbers) for source in _POSITIONS]
            # A height alone, as where the estimator had no fix, comes after any source that has a track.
            return (max(positions, key=lambda axes: min(len(axes), 2)) or response)[:3]
        oscillating = inputs or self._named((*_RAW_GYROS, *_GYROS, *_ATTITUDE), numbers)
        return (oscillating or [signal.name for signal in columns])[:1]

    def inputs(self, outputs: list[str]) -> list[str]:
        topics = [topic for topic in self._summary.topics if any(signal.name in outputs for signal in topic.signals)]
        # An empty input is a break, so a sparse one would leave little to train on.
        filled = set()
        for topic in topics:
            filled |= {signal.name for signal in topic.signals if signal.empty < topic.rows / 2}
        beside = [
            signal
            for signal in self._signals
            if signal.name in filled and signal.name not in outputs and not signal.labels
        ]
        others = [signal.name for signal in beside]
        if self._model == "online-rbf":
            return others[:_MOST_INPUTS]
        if self._model == "elman-narx":
            sticks = self._named(_STICKS)
            likely = sticks + self._named(_HEADING) if sticks else []
        elif self._model == "rs-ga-bp":
            likely = [] if self._is_table else self._named(_GYROS) + self._named(_ACCELEROMETERS)
        else:  # a forecast reads the past of what it predicts
            gyros = self._named((*_RAW_GYROS, *_GYROS), beside) or ([] if self._is_table else self._named(_GYROS))
            return list(dict.fromkeys(outputs + (gyros or others)))[:_MOST_INPUTS]
        likely = [name for name in likely if name not in outputs]
        if not likely and self._is_table:
            likely = others
        return likely[:_MOST_INPUTS]
