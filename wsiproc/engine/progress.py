"""Telling a caller how far a job has come."""

from collections.abc import Callable, Iterable

#: Is called with the number of pixels that are done, and the number to do.
type Tick = Callable[[int, int], object]


def meter[Item](
    tick: Tick | None, items: Iterable[Item], pixels: Callable[[Item], int]
) -> Callable[[Item], None] | None:
    """The `done` for `Pool.map`, which adds up the pixels of the items as they end."""
    if tick is None:
        return None
    total, done = sum(map(pixels, items)), list[int]()

    def report(item: Item) -> None:
        done.append(pixels(item))  # Safe between threads, as `+=` is not.
        tick(sum(done), total)

    return report
