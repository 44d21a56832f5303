"""What the commands print. Messages and progress go to standard error."""

import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from common.errors import UserError

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    console=_console,
    transient=True,
    disable=not _console.is_terminal,
    speed_estimate_period=24 * 3600,  # A round can take hours.
)


def say(message: str) -> None:
    _console.print(message)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 2 else f"{seconds:.1f} s"


def as_table(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """Aligned lines, headed by the rows' keys. Empty columns are left out."""
    columns = [[key, *cells] for key in (rows[0] if rows else ()) if any(cells := [row[key] for row in rows])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return ["   ".join(line).rstrip() for line in zip(*padded, strict=True)]


@contextmanager
def progress_bar(description: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Shows a bar on a terminal, and yields the function that advances it."""
    task = _bars.add_task(description, total=total, completed=done)
    _bars.start()
    try:
        yield lambda: _bars.advance(task)
    finally:
        _bars.remove_task(task)
        if not _bars.tasks and not _bars.disable:
            _bars.stop()


@contextmanager
def until_stopped() -> Iterator[None]:
    """For a service, whose normal end is Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def run_command(command: Callable[[], None]) -> None:
    """Exit with status 2 and one message for what the user can fix."""
    try:
        command()
    except UserError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        say(f"Error: {error.strerror}: {error.filename}" if error.filename else f"Error: {error}")
        sys.exit(2)
