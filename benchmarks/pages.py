"""Puts measured figures into the docs."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
SPECS = ROOT / "benchmarks" / "specs"
FPGA_PAGE = "results/fpga.md"
PAPERS_PAGE = "results/papers.md"
PREDICTION_PAGE = "results/prediction.md"
SPEED_PAGE = "results/speed.md"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)

    lines = [header, ["---"] * len(header), *([cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def update_section(page: str, name: str, markdown: str) -> None:
    """Replace what stands between ``<!-- figures: NAME -->`` and ``<!-- end -->`` in a page under docs/."""
    path = ROOT / "docs" / page
    pattern = re.compile(rf"(<!-- figures: {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
    text, count = pattern.subn(lambda match: f"{match[1]}{markdown}\n{match[2]}", path.read_text())
    if count != 1:
        raise SystemExit(f"{path} has no section {name!r}")
    path.write_text(text)
    print(markdown)
