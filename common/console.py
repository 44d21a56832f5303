"""What the commands print. Messages and progress go to standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
