"""Independent jobs on joblib, and a line that shows how far they are."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from mpcc_hybrid.signals.arrays import as_count

Result = TypeVar("Result")


@dataclass(frozen=True)
class Pool:
    """Where jobs run. The loops of training do not hold the GIL, so local workers are threads.

    Attributes:
        workers: How many at once. -1 is one for each core.
        show: Takes what is being done and the share of it that is done.
    """

    workers: int = -1
    show: Callable[[str, float], None] = lambda _label, _share: None

    def map(self, function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], label: str) -> list[Result]:
        """function(*job) for each job, in order."""
        self.show(label, 0.0)
        if self.workers == 1 or len(jobs) < 2:
            finished = (_job(function, *job) for job in jobs)
        else:
            from joblib import Parallel, delayed

            parallel = Parallel(self.workers, prefer="threads", return_as="generator", batch_size=1)
            finished = parallel(delayed(_job)(function, *job) for job in jobs)
        results = []
        for result in finished:
            results.append(result)
            self.show(label, len(results) / len(jobs))
        return results


@contextmanager
def pool_of(workers: int | str | None) -> Iterator[Pool]:
    """So many threads, one for each core if None, or the Dask cluster whose scheduler has this address."""
    if not isinstance(workers, str):
        with _shown_pool(-1 if workers in (None, -1) else as_count(workers, "workers")) as pool:
            yield pool
        return
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("A Dask cluster needs Dask: pip install 'mpcc-hybrid[dask]'.") from None
    from joblib import parallel_config

    with (
        Client(workers, set_as_default=False) as client,
        parallel_config(backend="dask", client=client),
        _shown_pool(-1) as pool,
    ):
        yield pool


@contextmanager
def _shown_pool(workers: int) -> Iterator[Pool]:
    """It shows progress if standard error is a terminal."""
    with quiet_arithmetic():
        if not (sys.stderr and sys.stderr.isatty()):
            yield Pool(workers)
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
            bar = progress.add_task("", total=1.0)
            yield Pool(workers, lambda label, share: progress.update(bar, description=label, completed=0.999 * share))


@contextmanager
def quiet_arithmetic() -> Iterator[None]:
    """One BLAS thread, so that sums do not depend on the cores, and no warning about a trial step that overflows."""
    with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        yield


def _job(function: Callable[..., Result], *arguments: Any) -> Result:
    with quiet_arithmetic():
        return function(*arguments)


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (it brings its own BLAS, and only loaded ones are found)

    return ThreadpoolController()
