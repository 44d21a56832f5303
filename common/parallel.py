"""Work on all cores, with a progress bar."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from common.console import progress_bar

T = TypeVar("T")
R = TypeVar("R")
# Starting workers takes about as long as this many patients do.
MIN_PARALLEL = 4
IDLE_WORKER_SECONDS = 5


def on_all_cores(work: Callable[[T], R], items: Sequence[T], description: str, parallel: bool = True) -> list[R]:
    """`work` for each item, in order. Each call gets one thread, so results do not depend on the machine."""
    if not items:
        return []
    import joblib
    import threadpoolctl

    results = []
    workers = min(joblib.cpu_count(), len(items)) if parallel and len(items) >= MIN_PARALLEL else 1
    with (
        joblib.parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=IDLE_WORKER_SECONDS),
        threadpoolctl.threadpool_limits(1, "blas"),
        progress_bar(description, len(items)) as advance,
    ):
        for result in joblib.Parallel(workers, return_as="generator")(map(joblib.delayed(work), items)):
            results.append(result)
            advance()
    return results
