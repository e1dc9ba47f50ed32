"""Random access to an image that is stored in wide strips."""

import tempfile
import threading
import weakref

import numpy as np

from wsiproc.core.arrays import Pixels
from wsiproc.core.geometry import Box
from wsiproc.slides.reader import Reader

#: A strip of at most this many pixels across is cheap enough to decode again for each read.
NARROW = 2048
BAND_ROWS = 256


class SpooledStrips(Reader):
    """Decodes level 0 once, band by band as it is needed, into a nameless temporary file.

    Square reads would otherwise decode each strip once for every square across the image.
    """

    weight = 32 * 2**20  # The temporary file takes disk space, so few should stay open.

    def __init__(self, strips: Reader) -> None:
        self._strips = strips
        self.name, self.levels = strips.name, strips.levels
        self.mpp, self.icc_profile = strips.mpp, strips.icc_profile
        level = self.levels[0]
        self._rows = level.tile[1] * -(-BAND_ROWS // level.tile[1])
        self._locks = [threading.Lock() for _ in range(0, level.height, self._rows)]
        self._whole: set[int] = set()
        self._file_lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the reader.
        weakref.finalize(self, self._file.close)

    def read(self, level: int, box: Box, unreadable: list[Box] | None = None) -> Pixels:
        bands = range(box.y // self._rows, (box.y + box.height - 1) // self._rows + 1)
        if level > 0 or not all(map(self._spool, bands)):
            return self._strips.read(level, box, unreadable)
        width = self.levels[0].width
        with self._file_lock:  # Mapped for this read alone, so that it never counts as memory.
            rows = np.memmap(self._file, np.uint8, "r", box.y * width * 3, (box.height, width, 3))
        return np.array(rows[:, box.x : box.x + box.width])

    def _spool(self, band: int) -> bool:
        """Make sure that a band is in the file. False if it has a bad strip."""
        level = self.levels[0]
        with self._locks[band]:
            if band not in self._whole:
                box = Box(0, band * self._rows, level.width, self._rows) & level.box
                unreadable: list[Box] = []
                pixels = self._strips.read(0, box, unreadable)
                if unreadable:
                    return False
                with self._file_lock:
                    self._file.seek(box.y * level.width * 3)
                    self._file.write(pixels.data)
                    self._file.flush()
                self._whole.add(band)
        return True
