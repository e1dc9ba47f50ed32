"""Choosing between threads and a cluster."""

from typing import Protocol

from wsiproc.core.declaring import Keywords
from wsiproc.core.errors import UsageError
from wsiproc.core.options import PoolOptions
from wsiproc.engine.pool import Pool


class DaskClient(Protocol):
    """A `dask.distributed.Client`, which is slow to import."""

    def nthreads(self) -> object: ...


def open_pool(keywords: Keywords) -> Pool:
    options = PoolOptions.of(keywords)
    if sum(value is not None for value in vars(options).values()) > 1:
        raise UsageError(
            "give one of workers, scheduler and client: a cluster sets its own workers"
        )
    if options.scheduler is None and options.client is None:
        return Pool(options.workers)
    from wsiproc.engine.cluster import ClusterPool  # distributed is slow to import.

    return ClusterPool(options.scheduler, options.client)
