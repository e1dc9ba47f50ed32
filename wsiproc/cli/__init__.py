"""The command line: parse, call the public API, print."""

import gc
import logging
import os
import signal
import sys
import traceback
import warnings

from wsiproc.core.errors import UsageError, WsiprocError


def _stop(number: int, frame: object) -> None:
    """End as on Ctrl-C, so that the summary is written. A second signal ends it at once."""
    signal.signal(number, signal.SIG_DFL)
    sys.exit(128 + number)


class _WithoutBlas:
    """Lets numba start without SciPy's BLAS, which no kernel uses and which takes 0.1 s to load."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> None:
        frames = traceback.walk_stack(None) if name == "scipy.linalg" else ()
        if any(frame.f_globals.get("__name__", "").startswith("numba.") for frame, _ in frames):
            raise ImportError(name)


def main() -> None:
    # Threads are dask's to hand out, and BLAS's would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make a million lasting objects, which the collector would walk again and again.
    gc.set_threshold(1_000_000)
    sys.meta_path.insert(0, _WithoutBlas())
    # Pillow warns of an image at half the size that it refuses.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")
    # A lost scheduler or a damaged file is reported in one line, without these libraries' remarks.
    for name in ("distributed.client", "distributed.batched", "tornado.application", "asyncio"):
        logging.getLogger(name).disabled = True
    logging.getLogger("tifffile").disabled = True
    from wsiproc.cli.commands import app
    from wsiproc.cli.printing import Warnings, complain

    # SLURM and container engines end a job with the first; Windows sends the second on Ctrl-Break.
    for name in ("SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), _stop)
    logging.getLogger("wsiproc").handlers = [Warnings()]
    try:
        app(prog_name="wsiproc")
    except (WsiprocError, OSError) as error:
        complain("error", str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        gc.freeze()  # Spares the same walk at exit.
