"""Tasks on a dask.distributed cluster. Only paths, fits and small summaries cross the network."""

import logging
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, as_completed, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from wsiproc.core.errors import ClusterError, WsiprocError
from wsiproc.core.files import writing
from wsiproc.core.folder import open_folder
from wsiproc.core.version import build
from wsiproc.engine.pool import Pool, spare_heap

#: Each slide in flight takes a thread of the client.
MAX_SLIDES_IN_FLIGHT = 256


class ClusterPool(Pool):
    is_remote = True

    def __init__(self, scheduler: str | None, client: Any) -> None:
        super().__init__()
        self._owned = client is None
        self._client = client if scheduler is None else _connect(scheduler)
        with self._failures():
            if not self._client.nthreads():
                logging.getLogger("wsiproc").warning("waiting for the cluster's first worker")
                # A task that waits is what makes an adaptive cluster start a worker.
                self._result(self._submit(int, "start"))

    def close(self) -> None:
        super().close()
        if self._owned:
            self._client.close()

    @property
    def threads(self) -> int:
        with self._failures():
            return max(sum(self._client.nthreads().values()), 1)

    @property
    def slides_in_flight(self) -> int:
        """Enough for every thread even if slides are small, and for workers that join later."""
        return min(max(2 * self.threads, 16), MAX_SLIDES_IN_FLIGHT)

    def map[Shared, Item, Value](
        self,
        function: Callable[[Shared, Item], Value],
        shared: Shared,
        items: Sequence[Item],
        done: Callable[[Item], None] | None = None,
    ) -> list[Value]:
        with self._failures():
            # A task, not scattered data, so that the scheduler can restore it if its worker dies.
            bound = self._submit(partial(partial, function, shared), "job")
            key = f"{function.__name__.strip('_')}-{secrets.token_hex(8)}"
            keys = [f"{key}-{index}" for index in range(len(items))]
            futures = self._client.map(
                partial(_call, build()), [bound] * len(items), list(map(_Opaque, items)), key=keys
            )
            item_of: dict[object, Item] = dict(zip(keys, items, strict=True))
            values = {}
            try:
                for future, value in self._completed(futures):
                    values[future.key] = value
                    future.release()  # Or a worker's death would have it computed again.
                    if done is not None:
                        done(item_of[future.key])
            finally:
                for future in (bound, *futures):
                    future.release()
            return [values[key] for key in keys]

    def on_one_worker[Value](self, job: Callable[[Pool], Value]) -> Value:
        with self._failures():
            return self._result(self._submit(partial(_on_own_threads, build(), job), "slide"))

    def check_access(self, inputs: Sequence[str], output_folder: str | None) -> None:
        # An input that is missing here too is that slide's own failure, not the cluster's.
        present = [path for path in inputs if Path(path).exists()]
        folder = None if output_folder is None else open_folder(output_folder)
        probe = f".wsiproc-probe-{secrets.token_hex(8)}"
        with writing(output_folder or ""):
            try:
                if folder is not None:
                    folder.create()
                    folder.write(probe, b"")
                with self._failures():
                    check = partial(_worker_problem, present, output_folder, probe)
                    problems = self._client.run(check, on_error="return")
            finally:
                if folder is not None:
                    folder.remove(probe)
        for worker, problem in problems.items():
            if problem is not None:
                raise ClusterError(f"worker {worker}: {problem}")

    def _submit[Value](self, call: Callable[[], Value], name: str) -> Future[Value]:
        if self.closed:
            raise CancelledError
        return self._client.submit(call, key=f"{name}-{secrets.token_hex(8)}")

    def _result[Value](self, future: Future[Value]) -> Value:
        return next(self._completed([future]))[1]

    def _completed[Value](
        self, futures: Sequence[Future[Value]]
    ) -> Iterator[tuple[Future[Value], Value]]:
        """Each future with its value as it ends.

        It waits in short spells: a closed client ends no future, and on Windows Ctrl-C gets
        through only between waits.
        """
        ended = as_completed(futures, with_results=True, loop=self._client.loop)
        for _ in futures:
            with ended.thread_condition:
                while not (ended.has_ready() or self.closed):
                    ended.thread_condition.wait(0.2)
            if self.closed or isinstance((pair := next(ended))[1], CancelledError):
                raise CancelledError
            yield pair

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise ClusterError("several workers died on one task; check their memory") from error
        except (CancelledError, ClosedClientError, CommClosedError) as error:
            self.closed = True
            raise ClusterError("lost the scheduler; run the same command again") from error


class _Opaque[Item]:
    """Keeps dask from searching an item for keys and futures, which is slow and may rebuild it."""

    def __init__(self, item: Item) -> None:
        self.item = item


def _call[Item, Value](
    clients_build: str, function: Callable[[Item], Value], opaque: _Opaque[Item]
) -> Value:
    _check_build(clients_build)
    with spare_heap():
        return function(opaque.item)


def _on_own_threads[Value](clients_build: str, job: Callable[[Pool], Value]) -> Value:
    _check_build(clients_build)
    with spare_heap(), Pool(get_worker().state.nthreads) as pool:
        return job(pool)


def _check_build(clients_build: str) -> None:
    """Each task checks, since a worker may join at any time."""
    if clients_build != build():
        raise ClusterError(
            f"a worker has wsiproc {build()}, not {clients_build}; install the same everywhere"
        )


def _connect(scheduler: str) -> Client:
    is_file = scheduler.endswith(".json") or Path(scheduler).is_file()
    if is_file and not Path(scheduler).is_file():  # dask would wait for it for ever.
        raise ClusterError(f"{scheduler}: no such scheduler file; start the scheduler first")
    try:
        where: dict[str, Any] = {"scheduler_file" if is_file else "address": scheduler}
        return Client(**where, set_as_default=False, timeout=20)
    except (OSError, ValueError, TypeError, AssertionError) as error:
        raise ClusterError(f"{scheduler}: cannot reach a scheduler there ({error})") from error


def _worker_problem(inputs: list[str], output: str | None, probe: str) -> str | None:
    for path in inputs:
        if not os.access(path, os.R_OK):
            return f"cannot read {path}; mount the slides at the same path on every worker"
    if output is not None:
        folder, own = open_folder(output), f"{probe}-{secrets.token_hex(8)}"
        try:
            if folder.read(probe) is None:
                return f"cannot see {output}; the output must be on storage that all workers share"
            folder.write(own, b"")
            folder.remove(own)
        except (OSError, WsiprocError) as error:
            return f"cannot write to {output} ({error})"
    return None
