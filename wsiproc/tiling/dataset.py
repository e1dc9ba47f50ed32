"""`TileDataset`: a map-style dataset in PyTorch's sense, which does not import PyTorch."""

import ctypes
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawValue
from typing import Any, SupportsIndex

from wsiproc.core.checks import whole_number
from wsiproc.core.files import PathLike, whole_file
from wsiproc.fitting.model import Fit
from wsiproc.slides.slide import Slide
from wsiproc.tiling.slide_tiles import ItemSpec, SlideTiles
from wsiproc.tiling.table import Rows, full_table, table_csv

type Transform = Callable[[dict[str, Any]], Any]


class TileDataset:
    """The chosen tiles of one slide or many. Made by `wsiproc.tiles`.

    An item is a dict of new arrays, with the tile's level-0 `x` and `y`, and `slide`: its slide's
    place in `slides`, `names`, `fits` and `warnings`.
    """

    def __init__(
        self,
        sources: Sequence[SlideTiles],
        rows: Rows,
        item_spec: ItemSpec,
        transform: Transform | None,
    ) -> None:
        self._sources = tuple(sources)
        self._rows = rows
        self._item_spec = item_spec
        self._epoch = _SharedNumber(0)
        self.transform = transform

    def __repr__(self) -> str:
        slides = f"{len(self._sources):,} slide" + "s" * (len(self._sources) != 1)
        return f"<TileDataset: {len(self):,} tiles of {self._item_spec.size} px from {slides}>"

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: SupportsIndex) -> Any:
        place = operator.index(index)
        if not -len(self) <= place < len(self):
            raise IndexError(f"there is no tile {place}: the dataset holds {len(self)}")
        slide, x, y, *_ = self._rows[place].item()
        arrays = self._sources[slide].read(x, y, self._item_spec, self.epoch)
        item = {**arrays, "x": x, "y": y, "slide": slide}
        return item if self.transform is None else self.transform(item)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    @cached_property
    def table(self) -> Rows:
        """A NumPy structured array with a row for each item, as `pandas.DataFrame` takes it.

        Changing it changes no item: pass the rows that you want to `wsiproc.tiles` as `coords`.
        """
        return full_table(
            self._rows, [source.view for source in self._sources], self._item_spec.size
        )

    def save_table(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the table as CSV, for `coords` or a spreadsheet."""
        with whole_file(path, overwrite=overwrite) as partial:
            partial.write_bytes(table_csv(self.table, self.names))

    @property
    def slides(self) -> list[Slide]:
        """Every slide that was given, also those with no tile."""
        return [source.view.slide for source in self._sources]

    @property
    def names(self) -> list[str]:
        """Each slide's name."""
        return [source.name for source in self._sources]

    @property
    def fits(self) -> list[Fit | None]:
        """Each slide's fit, which `fit=` accepts. None for a slide that is blank or needed none."""
        return [source.fit for source in self._sources]

    @property
    def warnings(self) -> list[tuple[str, ...]]:
        """For each slide, what was doubtful in its fit or its normalisation."""
        return [source.warnings for source in self._sources]

    @property
    def epoch(self) -> int:
        """The round of augmentations, which `set_epoch` chooses."""
        return self._epoch.cell.value

    def set_epoch(self, epoch: int) -> None:
        """Choose the round of augmentations, here and in the workers of any loader.

        Call it before iterating over the loader, which fetches ahead.
        """
        self._epoch.cell.value = whole_number("epoch", epoch, 0, 2**32 - 1)


class _SharedNumber:
    """A number that child processes share, and that any other pickle copies.

    Its memory has no name, so nothing is left behind however the processes end.
    """

    def __init__(self, value: int | ctypes.c_int64) -> None:
        self.cell = RawValue(ctypes.c_int64, value) if isinstance(value, int) else value

    def __reduce__(self) -> tuple[object, ...]:
        return _SharedNumber, (self.cell.value if get_spawning_popen() is None else self.cell,)
