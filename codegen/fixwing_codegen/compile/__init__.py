"""From a float model to an integer program that is within its tolerance, and whose status says when it is not."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from fixwing_codegen.arrays import Floats
from fixwing_codegen.compile.costs import Cost
from fixwing_codegen.compile.fitting import Choices, Fitter
from fixwing_codegen.compile.proving import bound_if_cheap, prove, state_bounds
from fixwing_codegen.compile.quantised import QuantisedCompiler
from fixwing_codegen.compile.summary import summarised
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.bounds import is_quantised_throughout
from fixwing_codegen.graph.evaluate import Run
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.model import FloatModel, is_described
from fixwing_codegen.graph.onnx_in.load import import_graph
from fixwing_codegen.graph.ranges import NO_RANGES
from fixwing_codegen.ir.program import Program
from fixwing_codegen.quantize.outliers import constant_inputs, without_outliers
from fixwing_codegen.verify.accuracy import Deviation, ErrorVerdict, Tolerances, Yardstick
from fixwing_codegen.verify.classes import Agreement


@dataclass
class Compiled:
    model: FloatModel  # as it is to be stored
    program: Program
    error: ErrorVerdict
    sources: dict[str, float]  # each stage's share of the squared error
    choices: Choices
    notes: list[str]
    costs: tuple[Cost, Cost, Cost] | None = None  # with the default arithmetic; once widened; with its bytes too
    deviation: Deviation | None = None  # on every test step


def compile_model(
    model: FloatModel,
    name: str,
    headroom: float,
    tolerances: Tolerances,
    test: Sequence[Run] = (),
    weight_bits: int = 16,
    proves: bool = False,
    progress: Callable[[float], None] = lambda _: None,
) -> Compiled:
    """Every setting is chosen without the test runs, which give the verdict once. By default they are the model's.

    If it ``proves``, the tolerance must hold for a proven bound, and ``progress`` is told how far that has got.
    """
    graph, notes, samples, stored = import_graph(model), list[str](), model.calibration, model
    if graph.is_quantised and is_quantised_throughout(graph):
        if proves:
            raise FixwingError("No bound can be proven for a quantised model: each of its roundings can tip.")
        return _compile_quantised(model, graph, name, headroom, tolerances)
    if not model.is_synthetic:
        samples, notes = without_outliers(model.interface, samples)
        notes += [] if model.interface.family else constant_inputs(model.interface, samples)
        stored = summarised(model, graph, samples)
    # A trained model's code is the same from its file as from its build, so only its stimuli choose.
    chooses_on_samples = stored is not model and model.interface.family is None
    fitter = Fitter(stored, graph, name, headroom, tolerances, samples if chooses_on_samples else stored.calibration)
    stated = {title: asdict(most) if isinstance(most, Agreement) else most for title, most in tolerances.items()}
    request = {"headroom": headroom, "tolerances": stated} | ({} if weight_bits == 16 else {"weights": weight_bits})
    request |= {"prove": True} if proves else {}
    is_repeat = stored.choices.get("request") == request
    chosen = fitter.repeat(Choices(**stored.choices["made"])) if is_repeat else fitter.choose(weight_bits)
    bounds: Floats | None
    if proves:
        proof = prove(fitter, chosen.choices, progress, is_settled=is_repeat)
        chosen, bounds = chosen if proof.choices == chosen.choices else fitter.repeat(proof.choices), proof.errors
    else:
        bounds = bound_if_cheap(fitter, chosen.choices)
    if chooses_on_samples:
        stored = replace(stored, choices={"request": request, "made": asdict(chosen.choices)})
    stored = stored if stored is model else stored.described()
    chosen.program.model_sha256 = stored.sha256
    is_synthetic = model.is_synthetic and not test
    yardstick = fitter.examiner.yardstick(test or model.test, by_runtime=True, is_synthetic=is_synthetic)
    error = yardstick.measure(chosen.program)
    error.stress = chosen.outcome.errors
    if bounds is not None:
        state_bounds(error, bounds, yardstick, chosen.program, must_hold=proves)
    sources, costs = chosen.trial.sources, fitter.costs(chosen)
    deviation = yardstick.found and yardstick.found.of_step()
    return Compiled(stored, chosen.program, error, sources, chosen.choices, notes, costs, deviation)


def _compile_quantised(model: FloatModel, graph: Graph, name: str, headroom: float, tolerances: Tolerances) -> Compiled:
    """The model's test runs only give the verdict. What is stored in their place is its stimuli."""
    stimuli, stored = model.calibration, model
    if not is_described(model.proto):
        stored = FloatModel(model.proto, model.interface, stimuli[:1], stimuli, NO_RANGES).described()
    program = QuantisedCompiler(graph, name, headroom, stored.test).compile()
    program.model_sha256 = stored.sha256
    yardstick = Yardstick(stored, model.test, tolerances, graph, is_synthetic=model.is_synthetic)
    return Compiled(stored, program, yardstick.measure(program), {}, Choices(), [], None, yardstick.found)
