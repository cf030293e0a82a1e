"""Convolutions and poolings are plain loops, and cost what docs/results/speed.md says."""

import pytest

import fixwing
from benchmarks.speed import convolutions
from benchmarks.speed.convolutions import Network
from support.needs import need_hls, need_module, need_tool


@pytest.fixture
def measure():
    need_module("unicorn")
    need_tool("arm-none-eabi-gcc")
    return convolutions.measure


def test_the_keyword_spotter_fits_a_small_cortex_m4(measure):
    cost = measure(convolutions.keyword_spotter())
    assert cost["kernels"] <= 15
    assert cost["flash"] <= 70_000
    assert cost["ram"] <= 48_000
    assert cost["stack"] <= 1024
    assert cost["instructions"] <= 3_500_000
    assert cost["folder"] <= 2_500_000
    assert cost["index_tables"] == 0
    assert cost["error"] < 1e-3


@pytest.mark.parametrize("seed", [1, 9, 107, 114, 127])
def test_small_networks_of_odd_sizes_have_no_cliff(measure, seed):
    cost = measure(convolutions.small_network(seed))
    assert cost["instructions"] <= 1.7 * cost["products"]
    assert cost["flash"] - cost["weights"] <= 10_000
    assert cost["index_tables"] == 0


def every_window():
    network = Network((2, 13, 11)).conv(6, (3, 2), pads=[2, 0, 1, 1], dilations=(2, 1))
    network.op("BatchNormalization", *network.rng.uniform(0.5, 1.5, (4, 6)))
    network.op("MaxPool", kernel_shape=(3, 3), strides=(2, 2), pads=[1] * 4)
    network.conv(9, (2, 3), group=3, pads=[1] * 4).conv(18, (3, 1), group=9).conv(18, (2, 2), group=18)
    return network.op("AveragePool", kernel_shape=(2, 2), pads=[0, 0, 1, 1]).conv(3, (2, 2), strides=(2, 1))


def negative_maxima():
    """A border of zeros would win every one of these."""
    network = Network((3, 5, 7)).op("Sub", 20.0)
    return network.op("MaxPool", kernel_shape=(2, 2), dilations=(2, 2), pads=[1] * 4, ceil_mode=1, strides=(2, 2))


@pytest.mark.parametrize("network", [every_window, negative_maxima])
def test_windows_need_no_index_table_in_any_target(tmp_path, network):
    need_hls()
    need_module("unicorn")
    result = network().generate(tmp_path, ["c", "cortex-m0", "cortex-m4", "hls"])
    assert result.error.passed
    assert fixwing.verify(tmp_path / "build").passed
    sources = [path.read_text() for path in (tmp_path / "build").glob("*/model.c*")]
    assert len(sources) == 4
    assert not any("/* Index of" in source or "/* Offsets of" in source for source in sources)
