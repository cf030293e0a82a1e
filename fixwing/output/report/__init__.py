"""``report.html``: one offline file that a reviewer can sign off. It holds no time or path."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from fixwing.families.base import Assessment
from fixwing.output import findings, wording
from fixwing.output.report.ranges import port_ranges
from fixwing.output.report.traces import trace_outputs
from fixwing.output.result import Result
from fixwing_codegen.graph.evaluate import Run
from fixwing_codegen.ir.program import Program
from fixwing_trainer.data import Dataset

_MOST_PLOTS = 16


def render_report(result: Result, program: Program, runs: Sequence[Run], test: Dataset | None) -> str:
    """``runs`` are the test samples. ``test`` is the part of the logs that they came from, which only a build has."""
    from fixwing.output.report import figures  # matplotlib is slow to import, and a failed build never needs it

    assessment = result.assessment or Assessment([])
    assert result.deviation is not None
    traces = trace_outputs(program.interface, result.deviation, test, result.error.is_synthetic)
    with figures.house_style():
        signals = [(channel.name, figures.draw_channel(channel, traces)) for channel in traces.channels]
        plots = [(plot.title, figures.draw_plot(plot)) for plot in assessment.plots[:_MOST_PLOTS]]
        front = result.search and figures.draw_plot(result.search.plot)
    return _template().render(
        result=result,
        interface=program.interface,
        model_sha256=program.model_sha256,
        assessment=assessment,
        test=test,
        answers={
            "Is it accurate?": ("accuracy", findings.accuracy(result)),
            "Does it beat the baselines?": ("scores", findings.baselines(result)),
            "Is it bit-exact?": ("bits", findings.bits(result)),
            "Does it fit my chip?": ("cost", findings.fit(result)),
        },
        holds=[program.interface.states[hold.state].doc for hold in program.holds],
        traces=traces,
        signals=signals,
        plots=plots,
        front=front,
        ranges=port_ranges(program, runs),
        settings=_flattened(result.settings, ("name", "targets")),
        spec=_flattened(result.provenance.get("spec", {}), ()),
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fixwing_templates", "report"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["findings"] = findings
    environment.filters |= {name: getattr(wording, name) for name in ("number", "quantity", "percent", "counted")}
    return environment.get_template("report.html.jinja")


def _flattened(settings: dict[str, Any], left_out: tuple[str, ...], prefix: str = "") -> dict[str, Any]:
    """Those that are set, under their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= _flattened(value, left_out, f"{prefix}{key}.")
        elif value is not None and prefix + key not in left_out:
            flat[prefix + key] = value
    return flat


def _as_text(value: Any) -> Any:
    return wording.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
