"""The default place for tasks to run: dask's threads, in this process."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

#: glibc takes a block of this many bytes from the heap, and maps a much larger one by itself.
SMALL_BLOCK = 2**16
CGROUP = Path("/sys/fs/cgroup")


class Pool:
    """A fixed number of threads, which all slides in flight share."""

    is_remote = False

    def __init__(self, workers: int | None = None) -> None:
        self.closed = False
        self._slides = 1
        self._workers = workers
        self._executor: ThreadPoolExecutor | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the tasks that wait, and let those that run end."""
        self.closed = True
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)

    @property
    def threads(self) -> int:
        self._workers = self._workers or available_cores()
        return self._workers

    @property
    def slides_in_flight(self) -> int:
        """One more than the threads, so that one slide's serial steps leave no core idle."""
        return self.threads + (self.threads > 1)

    @property
    def threads_per_slide(self) -> int:
        return max(self.threads // self._slides, 1)

    def map[Shared, Item, Value](
        self,
        function: Callable[[Shared, Item], Value],
        shared: Shared,
        items: Sequence[Item],
        done: Callable[[Item], None] | None = None,
    ) -> list[Value]:
        """`function(shared, item)` for each item, in order. `done` is called as each one ends."""

        def task(item: Item) -> Value:
            if self.closed:
                raise CancelledError
            with spare_heap():
                value = function(shared, item)
            if done is not None:
                done(item)
            return value

        if len(items) <= 1:
            return list(map(task, items))
        from dask.threaded import get

        with self._lock:
            self._executor = self._executor or ThreadPoolExecutor(self.threads, "wsiproc")
        graph = {("task", index): (partial(task, item),) for index, item in enumerate(items)}
        return list(get(graph, list(graph), pool=self._executor))

    def each_slide[Item, Value](
        self, call: Callable[[Item], Value], slides: Sequence[Item]
    ) -> list[Value]:
        """Drive several slides at once from here. A failure or an interrupt stops the others."""
        if len(slides) <= 1:
            return list(map(call, slides))
        self._slides = min(len(slides), self.slides_in_flight)
        drivers = ThreadPoolExecutor(self._slides, "wsiproc-slide")
        try:
            return [_awaited(future) for future in [drivers.submit(call, s) for s in slides]]
        except BaseException:
            self.close()
            raise
        finally:
            self._slides = 1
            drivers.shutdown(wait=not self.is_remote, cancel_futures=True)

    def on_one_worker[Value](self, job: Callable[[Pool], Value]) -> Value:
        """Run a whole job in one process, on that process's threads."""
        return job(self)

    def check_access(self, inputs: Sequence[str], output_folder: str | None) -> None:
        """Fail if a worker cannot read the inputs or write the output."""


@contextmanager
def spare_heap() -> Iterator[None]:
    """Have 32 MB of free heap during a task, in a worker that dask's nanny has started.

    The nanny makes glibc return freed memory at once, so each chunk's buffers would be mapped and
    zeroed anew, at half the speed. glibc keeps a gap below a block that is in use, and fills it.
    """
    is_trimmed = "MALLOC_TRIM_THRESHOLD_" in os.environ
    blocks = [np.empty(SMALL_BLOCK, np.uint8) for _ in range(2**25 // SMALL_BLOCK * is_trimmed)]
    del blocks[:-1]
    yield


def available_cores() -> int:
    """The cores that this process may use: by its affinity, its container and its SLURM job."""
    from dask.system import cpu_count

    limits = [cpu_count()]
    with suppress(ValueError):
        limits.append(int(os.environ.get("SLURM_CPUS_PER_TASK", "")))
    # dask looks for a quota on the process's own cgroup. A container's may be on the mount's root.
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = " ".join((CGROUP / file).read_text() for file in files).split()
            limits.append(math.ceil(int(quota) / int(period)))
    return min(limit for limit in limits if limit > 0)


def _awaited[Value](future: Future[Value]) -> Value:
    """On Windows, Ctrl-C gets through only between waits."""
    while not wait([future], timeout=0.2).done:
        pass
    return future.result()
