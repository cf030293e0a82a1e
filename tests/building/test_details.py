from pathlib import Path

import pytest

from fixwing.folder.contents import BuildFolder
from fixwing_trainer.engine.details import EngineDetails
from fixwing_trainer.prediction.details import PredictorDetails
from fixwing_trainer.prediction.options import CellOptions
from fixwing_trainer.wind.details import WindDetails

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("lstm", PredictorDetails),
        ("gru", PredictorDetails),
        ("twin_lstm", PredictorDetails),
        ("online_rbf_paper", EngineDetails),
        ("rs_ga_bp", WindDetails),
    ],
)
def test_each_record_reads_all_that_format_1_stored(name, record):
    interface = BuildFolder(STORED / f"format_1_{name}" / "folder").program.interface
    options = CellOptions.model_fields.keys() - record.model_fields.keys() if record is PredictorDetails else ()
    stored = {key: value for key, value in interface.details.items() if key not in ("data", *options)}
    assert record.of(interface).model_dump(mode="json", by_alias=True, exclude_unset=True) == stored
