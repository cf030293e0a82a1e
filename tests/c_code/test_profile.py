"""The counter itself, on code whose cost is known."""

import pytest

from fixwing_codegen.verify import cortex_m, cortex_m_cost
from fixwing_codegen.verify.episodes import standard_episodes
from support.models import windowed_lstm
from support.needs import need_module
from support.programs import write_target

# 3 before, 4 for each of 10 trips with the one that IT skips, 2 of a load and a store, and 3 after.
COUNTED = """
    push {r4, lr}; sub sp, #24; movs r4, #10
    1: subs r4, #1; it eq; moveq r3, #0; bne 1b
    ldrsh r3, [r1]; strh r3, [r2]
    %s
    movs r0, #0; add sp, #24; pop {r4, pc}
"""


def profile_of(folder, assembly):
    need_module("unicorn")
    program = windowed_lstm()[1]
    write_target(program, "c", folder)
    text = "".join(f'"{line.strip()}\\n"' for line in assembly.splitlines())
    source = f"void lstm_init(void *state) {{}}\n__attribute__((naked)) void lstm_step(void) {{ __asm__({text}); }}\n"
    (folder / "lstm.c").write_text(source)
    return cortex_m_cost.profile(cortex_m.CORTEX_M4, program, folder, folder, standard_episodes(program))


def test_instructions_and_stack_are_counted_exactly(tmp_path):
    cost = profile_of(tmp_path, COUNTED % "")
    assert (cost["instructions"], cost["stack"], cost["worst_case"]) == (3 + 4 * 10 + 2 + 3, 32, "bound")
    assert cost["cycles"] > cost["instructions"]


@pytest.mark.parametrize(
    "branch",
    [
        "movw r4, #12345; cmp r3, r4; bne 2f; nop; 2:",
        "str r3, [sp]; ldr r4, [sp]; cbz r4, 2f; nop; 2:",
        "movs r4, #1; cmp r3, #77; it eq; moveq r4, #0; cbnz r4, 2f; nop; 2:",
    ],
)
def test_a_count_is_no_bound_if_a_branch_depends_on_data_even_when_never_taken(tmp_path, branch):
    assert profile_of(tmp_path, COUNTED % branch)["worst_case"] == "largest seen"
