"""What the benchmarks share: the public data, a timer and a table."""

import os
import time
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table


def data_folder():
    if "WSIPROC_DATA" not in os.environ:
        raise SystemExit("set WSIPROC_DATA to the folder of public data (docs/benchmarks.md)")
    return Path(os.environ["WSIPROC_DATA"])


def best_time(call, repeats=5, number=1):
    """Seconds for one warm `call`: the fastest of `repeats` rounds of `number` calls."""
    call()
    rounds = []
    for _ in range(repeats):
        start = time.perf_counter()
        for _ in range(number):
            call()
        rounds.append((time.perf_counter() - start) / number)
    return min(rounds)


def print_table(title, header, rows):
    """Print rows as Markdown, ready for the docs."""
    table = Table(*header, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row))
    print(title)
    Console(width=200, markup=False).print(table)
