"""Does one piece of work on another core, while the caller gets on with the rest."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import get_context
from typing import TypeVar, cast

T = TypeVar("T")
LARGE_RUN_STEPS = 1000
"""A run of this many steps takes long enough to judge that a fork is worth its cost."""


@contextmanager
def meanwhile(work: Callable[[], T], worth_a_fork: bool) -> Iterator[Callable[[], T]]:
    """Gives a function that waits for the result. `work` must change nothing, since it may be dropped or done twice.

    If the other process gives no result, the caller does the work itself, and so sees any error that it raises.
    """
    processes = get_context("fork")
    receiving, sending = processes.Pipe(duplex=False)

    def in_child() -> None:
        # Otherwise it would wait for ever, with the run's lock, for a parent that was killed.
        receiving.close()
        with suppress(Exception, KeyboardInterrupt):
            sending.send(work())

    def result() -> T:
        with suppress(EOFError, OSError):
            return cast(T, receiving.recv())
        return work()

    with receiving, ExitStack() as stack:
        with sending, suppress(OSError):
            if worth_a_fork:
                child = processes.Process(target=in_child)
                child.start()
                stack.callback(child.join)
                stack.callback(child.kill)
        yield result
