"""Progress bars on a terminal. They appear before a command's slow imports, so this module has none."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bars(command: str) -> Iterator[Callable[[str, float], None]]:
    """The command's own bar runs throughout, so that the terminal never stands still between two tasks."""
    if not sys.stderr.isatty():
        yield lambda task, done: None
        return
    import rich.console  # slow to import
    import rich.progress

    columns = (*rich.progress.Progress.get_default_columns()[:-1], rich.progress.TimeElapsedColumn())
    terminal = rich.console.Console(stderr=True, soft_wrap=True)
    with rich.progress.Progress(*columns, console=terminal, transient=True, refresh_per_second=5) as bars:
        bars.add_task(f"fixwing {command}", total=None)
        tasks: dict[str, rich.progress.TaskID] = {}

        def advance(task: str, done: float) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, total=None)  # it pulses until a share is known
            bars.update(tasks[task], completed=done, total=1.0 if done else None)

        yield advance
