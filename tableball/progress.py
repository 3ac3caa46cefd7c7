"""A progress bar that appears only once the work has turned out to be long."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import Progress

PATIENCE = 2.0  # seconds, within which a bar would only flicker


@contextmanager
def progress_bar(description: str, shown: bool) -> Iterator[Callable[[int, int], None]]:
    """Give a function to call with the work done and the work expected in all."""
    start = time.monotonic()
    bar = Progress(console=Console(stderr=True), transient=True) if shown else None
    with ExitStack() as running:

        def report(done: int, total: int) -> None:
            if bar is None or time.monotonic() - start < PATIENCE:
                return
            if not bar.task_ids:
                running.enter_context(bar).add_task(description)
            bar.update(bar.task_ids[0], completed=done, total=total)

        yield report
