"""Lets a whole step of a run become one graph, although it draws random numbers and counts.

`@joined` marks ordinary Python that calls hot methods. If all of it passes the audit, it becomes
one graph. If not, it runs as it is, and its hot methods stay fast on their own.

`@beforehand` marks the Python in it that must run on every call: a draw, a count, a question to a
schedule. Those calls are made first, in their order, and the graph then uses their results. So
such a method takes plain values, and reads no tensor that its caller has written. It returns a
tensor, which it may write to a keyword argument `out`, or a plain value, which selects the graph.
"""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from refrl.hot import OnCpu, OnGpu, _Mark

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Current(threading.local):
    audit: Any = None  # The one that is under way.
    in_graph = False  # Whether a CUDA graph is being warmed up or captured.

    def __init__(self) -> None:
        # Results of calls that were made beforehand, for the Python that now runs after all.
        self.pending: deque[Any] = deque()


current = _Current()


def joined(
    cpu: OnCpu = "trace", gpu: OnGpu = "compile"
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    def marked(method: Any) -> Any:
        method._hot = _Mark(cpu, gpu, joined=True)
        return method

    return marked


def beforehand(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        if current.audit:
            return current.audit.make(partial(call, *args, **options))
        return current.pending.popleft() if current.pending else method(*args, **options)

    return call
