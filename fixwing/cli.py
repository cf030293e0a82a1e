"""The command line. Each command is a thin call to the Python function of the same name."""

import gc
import io
import json
import os
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import fixwing
from fixwing.families import MODELS
from fixwing.output.progress import progress_bars
from fixwing.output.wording import printable
from fixwing_codegen.errors import FixwingError, describe_import_failure

app = typer.Typer(
    help=fixwing.__doc__,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Output = Annotated[Path, typer.Option("-o", "--output", help="Where to write.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder from build or generate.")]
SpecFile = Annotated[Path, typer.Argument(help="A spec file, in TOML.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="How many processes a search for settings may use.")]
Encoding = Annotated[str | None, typer.Option(help="Of a text log that is not in UTF-8, UTF-16 or cp1252.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that are in the way, but never an input.")]
Compiler = Annotated[
    str | None, typer.Option("--cc", help="Your own compiler: gcc or clang, for Arm or for this machine.")
]
Flags = Annotated[str | None, typer.Option("--cflags", help='Your own flags, such as "-Os -mfloat-abi=hard".')]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def _run(function: str, *arguments: Any, **options: Any) -> Any:
    with progress_bars(function) as progress:
        return getattr(fixwing, function)(*arguments, progress=progress, **options)


def _print_json(value: Any) -> None:
    # Strict parsers refuse NaN and Infinity, so they become null.
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=1))


def _show(result: Any, as_json: bool) -> None:
    from fixwing.output.console import verdict_lines

    if as_json:
        _print_json(result.as_dict())
    else:
        print("\n".join(verdict_lines(result)))
    raise typer.Exit(0 if result.passed else 1)


def _pairs(option: str, texts: list[str]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise FixwingError(f"{option} takes two parts joined by '='.")
    return dict(text.rsplit("=", 1) for text in texts)


def _tolerance(texts: list[str] | None) -> str | dict[str, str] | None:
    """One for all outputs, or one by name."""
    if not texts:
        return None
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    return _pairs("--tolerance", texts)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fixwing {fixwing.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def inspect(
    file: Annotated[Path, typer.Argument(metavar="LOG|MODEL")],
    filters: Annotated[
        list[str] | None,
        typer.Option("--filter", metavar="TEXT", help="Only a log's signals whose names contain this; repeatable."),
    ] = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """List the signals in a log or a model."""
    with progress_bars("inspect"):
        summary = fixwing.inspect(file, encoding=encoding, filters=filters or ())
    if as_json:
        _print_json(asdict(summary))
    else:
        print("\n".join(summary.lines()))


@app.command()
def init(
    log: Path,
    model: Annotated[str, typer.Option(help=f"One of {', '.join(MODELS)}.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="By default, the log's name with .toml.")
    ] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="SIGNAL", help="What the model reads; repeatable.")
    ] = None,
    outputs: Annotated[
        list[str] | None, typer.Option("--predict", metavar="SIGNAL", help="What it predicts; repeatable.")
    ] = None,
    encoding: Encoding = None,
    force: Force = False,
) -> None:
    """Write a commented spec to start from."""
    with progress_bars("init"):
        path = fixwing.init(
            log, model, output, inputs=inputs or (), outputs=outputs or (), encoding=encoding, force=force
        )
    print(f"Wrote {path}. Check its inputs and outputs, then build it.")


@app.command()
def build(spec: SpecFile, output: Output, jobs: Jobs = None, force: Force = False, as_json: AsJson = False) -> None:
    """Train, generate, verify and report."""
    from fixwing.output.result import RequirementsMissed

    try:
        _show(_run("build", spec, output, jobs=jobs, force=force), as_json)
    except RequirementsMissed as missed:
        with suppress(typer.Exit):
            _show(missed.result, as_json)
        raise


@app.command()
def train(spec: SpecFile, output: Output, jobs: Jobs = None, force: Force = False) -> None:
    """Train a model and write it as ONNX."""
    print(f"Wrote {_run('train', spec, output, jobs=jobs, force=force)}")


@app.command()
def generate(
    model: Annotated[Path, typer.Argument(help="An ONNX or .tflite model.")],
    output: Output,
    calibration: Annotated[
        Path | None, typer.Option(help="Samples of the inputs: a log or an .npz. A quantised model needs none.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The log's columns that feed the inputs, in order; repeatable."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The prefix of every C name.")] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(help="c, cortex-m0, cortex-m4, cortex-m7, cortex-m55, hls, verilog or fmu; repeatable."),
    ] = None,
    state: Annotated[list[str] | None, typer.Option(metavar="IN=OUT", help="Feed an output back to an input.")] = None,
    pin: Annotated[list[str] | None, typer.Option(metavar="IN=VALUE", help="Make a constant of an input.")] = None,
    optimize: Annotated[str, typer.Option(metavar="speed|size", help="What the code is made for.")] = "speed",
    tolerance: Annotated[
        list[str] | None,
        typer.Option(metavar="[OUTPUT=]ERROR", help="The largest error allowed, in the output's unit."),
    ] = None,
    agreement: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Hold a classifier only to its class, on this share of steps.")
    ] = None,
    weights: Annotated[
        int, typer.Option(metavar="8|16", help="8 makes bytes of each layer's weights that can be.")
    ] = 16,
    prove: Annotated[bool, typer.Option("--prove", help="Prove the tolerance for every input in range.")] = False,
    headroom: Annotated[float, typer.Option(help="How many times the calibrated range the formats hold.")] = 2.0,
    part: Annotated[str | None, typer.Option(help="FPGA: the device.")] = None,
    clock_mhz: Annotated[float | None, typer.Option(help="FPGA: the clock.")] = None,
    interface: Annotated[
        str | None, typer.Option(metavar="PORTS", help="FPGA: axi-stream, axi-packet or axi-lite.")
    ] = None,
    lanes: Annotated[int | None, typer.Option(help="FPGA: multiply-adds a cycle; fewer take longer.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write integer code for an ONNX or TFLite model."""
    fpga = {"part": part, "clock_mhz": clock_mhz, "interface": interface, "lanes": lanes}
    result = _run(
        "generate",
        model,
        output,
        calibration=calibration,
        columns=column or (),
        name=name,
        targets=target or ["c"],
        states=_pairs("--state", state or []),
        pins=_pairs("--pin", pin or []),
        force=force,
        optimize=optimize,
        tolerance=_tolerance(tolerance),
        agreement=agreement,
        weights=weights,
        prove=prove,
        headroom=headroom,
        fpga={key: value for key, value in fpga.items() if value is not None},
    )
    _show(result, as_json)


@app.command()
def verify(
    folder: Folder,
    cc: Compiler = None,
    cflags: Flags = None,
    gdb: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Reset the board behind this GDB server, and run in its RAM."),
    ] = None,
    ram: Annotated[
        str | None, typer.Option(metavar="ADDRESS:SIZE", help="The board's RAM; by default at 0x20000000.")
    ] = None,
    vectors: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write every call and its answer.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Compile and run the files in DIR as they are now; exit 1 on any difference."""
    _show(_run("verify", folder, cc=cc, cflags=cflags, gdb=gdb, ram=ram, vectors=vectors, force=force), as_json)


@app.command()
def predict(
    folder: Folder,
    log: Path,
    output: Output,
    horizon: Annotated[int | None, typer.Option(help="Row k uses no measured output after row k - N.")] = None,
    free_run: Annotated[
        int | None, typer.Option(metavar="WARM_ROWS", help="Measure only each run's first rows.")
    ] = None,
    force: Force = False,
) -> None:
    """Run the integer code over a log."""
    with progress_bars("predict") as progress:
        predicted = fixwing.predict_with_status(
            folder, log, output, horizon=horizon, free_run=free_run, force=force, progress=progress
        )
    print(f"Wrote {len(predicted.values):,} rows to {output}")
    print(
        "Rows with each flag: "
        + ", ".join(f"{flag.upper()} {count:,}" for flag, count in predicted.flag_counts.items())
    )


@app.command()
def profile(
    folder: Folder,
    clock_mhz: Annotated[float | None, typer.Option(help="Also give cycles as microseconds at this clock.")] = None,
    cc: Compiler = None,
    cflags: Flags = None,
    as_json: AsJson = False,
) -> None:
    """Measure what each target costs."""
    from fixwing.output.console import cost_lines

    costs = _run("profile", folder, clock_mhz=clock_mhz, cc=cc, cflags=cflags)
    if as_json:
        _print_json(costs)
    else:
        print("\n".join(cost_lines(costs)))


def main() -> None:
    gc.set_threshold(200_000)  # imports and lowering make many small objects, and almost no garbage cycles
    # Leaving by an exception lets a half-written output be cleared away.
    terminations: list[int] = []

    def terminate(number: int, _: object) -> None:
        terminations.append(number)
        sys.exit(128 + number)

    # Ctrl-C too: once a KeyboardInterrupt has passed through an import's generated code, Python ends by the signal.
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text may not fit the terminal's encoding
    try:
        try:
            app(windows_expand_args=False)  # or a signal's name would be taken for a pattern of file names
        finally:
            sys.stdout.flush()
            if terminations:  # a library may have turned the exit into another exception
                sys.exit(128 + terminations[0])
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's own last flush would complain
        sys.exit(1)
    except FixwingError as error:
        sys.exit("\n".join(map(printable, f"error: {error}".split("\n"))))
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
    except ImportError as error:
        sys.exit(f"error: {describe_import_failure(error)}")
    except MemoryError:
        sys.exit("error: there is not enough memory for this.")
