import numpy as np
import pytest

from fixwing_trainer.prediction import cell_network as network
from fixwing_trainer.prediction.cell_fitting import forgets
from fixwing_trainer.prediction.cell_network import SequenceBatch, Weights
from fixwing_trainer.prediction.recurrent import Gru, Lstm


@pytest.mark.parametrize("cell", [Lstm(3), Lstm(3, limit=0.3), Gru(3)], ids=["lstm", "clipped", "gru"])
@pytest.mark.parametrize(("cells", "span"), [(1, 1), (1, 4), (2, 3)], ids=["windowed", "streaming", "twin"])
def test_jacobian_equals_the_complex_step(cell, cells, span):
    rng = np.random.default_rng(0)
    batch = SequenceBatch(
        rng.normal(size=(3, 6, 2)), rng.normal(size=(3, span, cells, 2)), rng.normal(size=(3, span, 2))
    )
    batch.targets[1, 0, 1] = np.nan
    known = np.isfinite(batch.targets)
    weights = Weights(rng.normal(size=(cells, cell.rows, 6)), rng.normal(size=(cells, 2, 4)))
    flat = weights.flatten()
    jacobian, residuals = network.linearise(cell, weights, batch)
    stepped = [network.predict(cell, weights.like(flat + 1e-30j * one), batch)[known] for one in np.eye(len(flat))]
    np.testing.assert_allclose(jacobian, np.array(stepped).imag.T * 1e30, atol=1e-12)
    np.testing.assert_allclose(residuals, stepped[0].real - batch.targets[known], atol=1e-12)


@pytest.mark.parametrize(("feedback", "expected"), [(0.5, True), (4.0, False)])
def test_a_cell_that_latches_does_not_count_as_forgetting(feedback, expected):
    gates = np.array([[0, 0, -5], [0, 0, 5], [feedback, 1, 0]], float)  # h = tanh(feedback h + x), nearly
    assert forgets(Gru(1), gates, np.full((1, 320, 1), 0.1)) == expected
