"""Weights, values and ports of 8 bits."""

import itertools
import re

import numpy as np
import pytest

from fixwing_codegen import backends, verify
from fixwing_codegen.backends.options import TargetOptions
from fixwing_codegen.ir import compose
from fixwing_codegen.ir import expr as ops
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.reference import Episode
from fixwing_codegen.ir.stages import Check, Map, Store
from fixwing_codegen.verify import cortex_m, cortex_m_cost
from fixwing_codegen.verify.compare import Comparison
from fixwing_codegen.verify.episodes import standard_episodes
from support.needs import need_hls, need_module, need_tool
from support.programs import assert_same_bits, write_target
from support.random_bytes import Layers, random_byte_nest, random_byte_program
from support.verilog import assert_clean_and_exact

C_TARGETS = ["c", "cortex-m0", "cortex-m4"]
NESTS = (28, 31, 39)  # between them: every kernel, a pooling by words, wide biases and a ring


def goal_of(seed):
    return TargetOptions(optimize="speed" if seed % 3 else "size")


@pytest.mark.parametrize(("draw", "seed"), [*((random_byte_nest, seed) for seed in NESTS), (random_byte_program, 0)])
@pytest.mark.parametrize("target", C_TARGETS)
def test_every_c_target_gives_the_reference_bits(tmp_path, target, draw, seed):
    need_module("unicorn")
    assert_same_bits(draw(seed), target, tmp_path, goal_of(seed))


def small_with_8_bit_ports():
    def suits(program):
        ports = [*program.arguments.values(), *program.states.values()]
        return [port.buffer.bits for port in ports] == [8] * 3 and sum(port.buffer.size for port in ports) < 40

    return next(filter(suits, map(random_byte_nest, range(999))))


def test_hls_gives_the_reference_bits(tmp_path):
    need_hls()
    assert_same_bits(small_with_8_bit_ports(), "hls", tmp_path)


def test_verilog_gives_the_reference_bits(tmp_path):
    assert_clean_and_exact(small_with_8_bit_ports(), tmp_path)


def test_only_ports_and_long_buffers_are_bytes():
    def bits(kind, size, top=127):
        return Buffer("codes", kind, np.full(size, -128), np.full(size, top)).bits

    assert [bits("input", 1), bits("scratch", 33), bits("scratch", 32), bits("scratch", 33, 128)] == [8, 8, 16, 16]


def every_kernel(bits):
    """Sizes that leave a rest in every loop."""
    layers = Layers((9, 10, 3), bits).convolve(9, (3, 3)).pool("max", 2).convolve(9, (3, 3), groups=9)
    layers.convolve(18, (2, 2), groups=9).convolve(21, (1, 1), groups=3).with_shortcut(9)
    return layers.convolve(7, (2, 3)).finish_layers()


@pytest.mark.parametrize("bits", [8, 16])
def test_each_dsp_kernel_gives_the_reference_bits(tmp_path, bits):
    need_module("unicorn")
    assert_same_bits(every_kernel(bits), "cortex-m4", tmp_path)
    source = (tmp_path / "model.c").read_text()
    for sign in ("add_to_tile", "add_to_4_rows", "add_two_taps", "add_last_tap", "position_sums", "max_of_", "smmlar"):
        assert sign in source
    assert ("Odd rows are not unpacked" in source) == (bits == 8)


@pytest.mark.parametrize(("weight", "columns"), [(127, 516), (127, 517), (-127, 517), (-128, 8)])
@pytest.mark.parametrize("positions", [1, 3])
def test_weights_are_unpacked_just_where_a_whole_word_would_overflow(tmp_path, weight, columns, positions):
    need_module("unicorn")
    layers = Layers((positions, 1, columns)).convolve(6, (1, 1), weights=np.full((6, columns), weight))
    assert_same_bits(layers.finish_layers(), "cortex-m4", tmp_path)
    assert ("Odd rows are not unpacked" in (tmp_path / "model.c").read_text()) == (columns == 516)


@pytest.mark.parametrize(
    ("shape", "bits", "rows", "window", "groups", "most"),
    [
        ((7, 5, 52), 8, 44, (1, 1), 1, 1.35),
        ((7, 5, 52), 16, 44, (1, 1), 1, 1.55),
        ((7, 7, 21), 8, 26, (3, 3), 1, 1.3),
        ((1, 1, 200), 8, 100, (1, 1), 1, 1.45),
        ((8, 8, 24), 8, 24, (3, 3), 24, 3.6),
        ((8, 8, 12), 8, 48, (3, 3), 12, 4.1),
    ],
)
def test_cycles_a_multiply_add_on_the_cortex_m4(tmp_path, shape, bits, rows, window, groups, most):
    need_tool("arm-none-eabi-gcc")
    need_module("unicorn")
    program = Layers(shape, bits).convolve(rows, window, groups).finish_layers()
    folder, dot = write_target(program, "cortex-m4", tmp_path), program.functions["step"][0]
    cost = cortex_m_cost.profile(cortex_m.CORTEX_M4, program, folder, tmp_path, standard_episodes(program)[:1])
    assert cost["cycles"] <= most * dot.positions * dot.weights.size


@pytest.mark.parametrize("target", [*C_TARGETS, "cortex-m7"])
@pytest.mark.parametrize("bits", [8, 16])
def test_a_weight_takes_a_byte_even_beside_a_shortcut_or_among_zeros(target, bits):
    pruned = np.random.default_rng(0).integers(-60, 60, (4, 3 * 3 * 32)) * (np.arange(4 * 288).reshape(4, -1) % 7 > 2)
    program = Layers((5, 5, 16), bits).with_shortcut(32, (3, 3)).convolve(4, (3, 3), weights=pruned).finish_layers()
    source = backends.render(program, target)["model.c"]
    tables = re.findall(r"static const u?int(\d+)_t \w+_(?:weights|stream)\w*\[(\d+)\]", source)
    weights = 32 * (9 * 16 + 16) + pruned.size
    assert weights <= sum(int(bits) // 8 * int(size) for bits, size in tables) <= 1.1 * weights
    assert source.count("for (") < 50


@pytest.mark.parametrize("target", C_TARGETS)
def test_steps_from_64_bits_hold_at_the_ends_of_their_operands(tmp_path, target):
    need_module("unicorn")
    layers = Layers((1, 1, 2), 32)
    a, b = (ops.Load(layers.buffer, np.array([k])) for k in range(2))
    product, small = ops.Multiply(a, ops.Clamp(b, 2 - 2**31, 2**31 - 2)), ops.Clamp(b, 0, 32767)
    shifted = ops.ShiftRight(product, ops.Clamp(a, 0, 31))
    values = [
        compose.add(compose.round_shift(product, 32), -77),
        ops.Clamp(shifted, -(2**31), 2**31 - 1),
        ops.Clamp(shifted, -(2**20), 12345),
    ]
    limits = {1: (product, -(2**29), 2**29 - 1), 2: (product, 0, 2**31 - 1), 4: (small, 0, 32766)}
    checks = tuple(Check(mask, x, compose.const(lo), compose.const(hi)) for mask, (x, lo, hi) in limits.items())
    layers.buffer = layers.scratch((-(2**31), 2**31 - 1), 3)
    stores = tuple(Store(layers.buffer, np.array([k]), value) for k, value in enumerate(values))
    layers.stages.append(Map("narrow", 1, stores, checks))
    program = layers.finish_layers()
    ends = [sign * 2**bits + more for bits in (0, 1, 5, 15, 16, 29, 31) for sign in (-1, 1) for more in (-2, -1, 0, 1)]
    pairs = np.clip(list(itertools.product(ends, ends)), -(2**31), 2**31 - 1)
    with verify.open_machine(program, target, write_target(program, target, tmp_path)) as machine:
        assert Comparison(program, [Episode(("step",), {"in": pairs[:, None]})]).check(machine).difference is None
    helpers = ["rescale", "narrow", "shift_right_short", *["count_above32766"] * (target == "cortex-m4")]
    assert all(f"model_{name}(" in (tmp_path / "model.c").read_text() for name in helpers)
