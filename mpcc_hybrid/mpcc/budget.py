"""The time limit of a solve, and Ctrl-C while a solver's own code runs."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import perf_counter


class Budget:
    """The seconds that a solve may take, counted from now. None is no limit."""

    def __init__(self, seconds: float | None = None) -> None:
        self._deadline = inf if seconds is None else perf_counter() + seconds
        self._interrupted = False
        self._iterations = inf

    def remaining(self) -> float:
        """The seconds left."""
        return max(self._deadline - perf_counter(), 0.0)

    def spent(self) -> bool:
        """Whether to stop now."""
        return self._interrupted or perf_counter() >= self._deadline

    def take_iteration(self) -> bool:
        """Count an NLP solver's iteration, and say whether it may go on."""
        self._iterations -= 1
        return self._iterations >= 0 and not self.spent()

    @contextmanager
    def limited_to(self, iterations: int) -> Iterator[None]:
        """Stop the NLP solver inside after this many iterations."""
        self._iterations = iterations
        try:
            yield
        finally:
            self._iterations = inf

    @contextmanager
    def native(self) -> Iterator[None]:
        """Around a call into a solver that polls the budget: Ctrl-C ends the budget, and is raised afterwards.

        Raised inside a callback, it would be swallowed, printed or turned into another error.
        """
        main = threading.current_thread() is threading.main_thread()
        if not main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "_interrupted", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._interrupted:
            raise KeyboardInterrupt
