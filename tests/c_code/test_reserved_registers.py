"""The assembly under platforms' own flags. ``python -m benchmarks.toolchains`` runs every build, and this a sample."""

from functools import cache

import pytest

from fixwing_codegen.backends.thumb.assembly import statement
from support.harness import run
from support.toolchains import GCC, Build, every_build, fault_of, write_sources

FRAME = "-fno-omit-frame-pointer"
TIGHTEST = f"-ffixed-r9 -ffixed-r10 {FRAME}"
SAMPLE = [
    Build("cortex-m0", GCC, TIGHTEST, "-O0"),
    Build("cortex-m0", GCC, "-ffixed-r9 -ffixed-r11", "-Os"),
    Build("cortex-m4", GCC, TIGHTEST, "-O2"),
    Build("cortex-m4", GCC, "-ffixed-r9", "-O0", "-mfloat-abi=hard"),
    Build("cortex-m4", "clang-14", "", "-O2"),
    Build("cortex-m4", "clang-19", f"-ffixed-r9 {FRAME} -mframe-chain=aapcs+leaf", "-O2 -flto"),
    Build("cortex-m7", GCC, TIGHTEST, "-Os", "-mfloat-abi=hard"),
    Build("cortex-m7", "clang-14", "-fropi -frwpi", "-O1"),
    Build("cortex-m55", GCC, TIGHTEST, "-O2"),
    Build("cortex-m55", GCC, TIGHTEST, "-O0", "-mfloat-abi=hard"),
    Build("cortex-m55", "clang-19", f"-ffixed-r9 {FRAME} -mframe-chain=aapcs+leaf", "-O2", "-mfloat-abi=hard"),
]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return cache(lambda target: write_sources(target, tmp_path_factory.mktemp(target)))


@pytest.mark.parametrize("build", SAMPLE, ids=str)
def test_the_bits_are_right_and_reserved_registers_never_change(tmp_path, sources, build):
    assert build in every_build()
    assert fault_of(build, sources(build.target), tmp_path) == ""


@pytest.mark.parametrize(
    ("flags", "instructions", "fault"),
    [
        ("-ffixed-r10", "mov r1, r10; mov r10, #0; .rept 40; nop; .endr; mov r10, r1", "a reserved register changed"),
        (TIGHTEST, "mov r1, r7; mov r7, #0; .rept 40; nop; .endr; mov r7, r1", "a reserved register changed"),
        ("-mno-unaligned-access", "ldr r1, [sp, #2]", "a fault"),
    ],
)
def test_a_borrowed_register_or_an_unaligned_load_is_noticed(tmp_path, flags, instructions, fault):
    main = tmp_path / "main.c"
    main.write_text(f'int main(void) {{ __asm__ volatile("{instructions}" ::: "r1"); return 0; }}\n')
    assert fault_of(Build("cortex-m4", GCC, flags, "-O1"), [main], tmp_path) == fault


@pytest.mark.parametrize("instructions", ["vmov.i32 q5, #1", "mov r1, #0x40000; vmsr fpscr, r1"])
def test_a_lost_vector_or_rounding_mode_is_noticed(tmp_path, instructions):
    main = tmp_path / "main.c"
    wait = "mov r1, #4096; 1: subs r1, #1; bne 1b"
    main.write_text(f'int main(void) {{ __asm__ volatile("{instructions}; {wait}" ::: "r1"); return 0; }}\n')
    build = Build("cortex-m55", GCC, "-ffixed-r9", "-O1", "-mfloat-abi=hard")
    assert fault_of(build, [main], tmp_path) == "a saved vector or FPSCR changed"


def test_with_too_many_registers_reserved_the_compiler_says_what_to_do(tmp_path, sources):
    flags = ["-mthumb", "-mcpu=cortex-m4", "-ffixed-r9", "-ffixed-r10", "-ffixed-r11", FRAME]
    with pytest.raises(AssertionError, match="Reserve at most 3 registers"):
        run(GCC, *flags, "-c", sources("cortex-m4")[1], cwd=tmp_path)


@pytest.mark.parametrize(
    ("target", "flags"),
    [("cortex-m0", "-O2 -ffixed-r8"), ("cortex-m55", "-Os -ffixed-r8"), ("cortex-m55", "-O0 -ffixed-r5")],
)
def test_reserving_a_register_that_the_assembly_names_stops_the_compile(tmp_path, sources, target, flags):
    with pytest.raises(AssertionError, match="do not reserve"):
        run(GCC, "-mthumb", f"-mcpu={target}", *flags.split(), "-c", sources(target)[1], cwd=tmp_path)


def test_constraints_follow_from_the_instructions():
    instructions = [
        "ldm %[w]!, {r2, lr}",
        "ldr r3, [%[x], #4]",
        "smlad %[new], r3, r2, lr",
        "smlald %[lo], %[hi], r3, r2",
    ]
    text = " ".join(statement(instructions, {name: name for name in ("w", "x", "new", "lo", "hi")}))
    for constraint in ('"+&r"(w)', '"r"(x)', '"=&r"(new)', '"+r"(lo)', '"+r"(hi)', '"r2", "r3", "lr", "memory"'):
        assert constraint in text


@pytest.mark.parametrize("instructions", [["ldr r10, [%[w]]"], [f"ldr %[s{k}], [%[w]]" for k in range(11)]])
def test_no_statement_can_take_a_register_that_may_be_reserved(instructions):
    with pytest.raises(AssertionError):
        statement(instructions, {"w": "w"} | {f"s{k}": "s" for k in range(11)})
