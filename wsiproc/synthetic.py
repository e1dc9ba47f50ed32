"""A drawn H&E section whose stains, concentrations and classes are known."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import draw
from tifffile import TiffWriter

from wsiproc.core.arrays import Floats, Mask, Pixels, Positions, Triple
from wsiproc.core.files import PathLike
from wsiproc.core.layers import BLOOD, GLASS, INK, TISSUE
from wsiproc.stains.density import to_rgb
from wsiproc.stains.vectors import unit

MPP = 0.5  #: All sizes below are in pixels at this resolution.
BACKGROUND: Triple = (243.0, 241.0, 244.0)
STAIN_MATRIX = unit(np.array([[0.60, 0.73, 0.33], [0.17, 0.89, 0.42]]).T)
RED_CELL = np.array([0.28, 1.55, 1.35], np.float32)
GREEN_PEN = np.array([1.5, 0.45, 0.75], np.float32)


@dataclass(frozen=True)
class Section:
    rgb: Pixels
    concentrations: Floats  #: `(y, x, 2)`: the amount of each column of `STAIN_MATRIX`.
    classes: Pixels


def draw_section(
    width: int = 3072, height: int = 2048, *, seed: int = 0, blood: bool = True, ink: bool = True
) -> Section:
    """Glands in fibrous stroma on glass, with full vessels, a haemorrhage and a stroke of pen."""
    canvas = _Canvas(height, width, np.random.default_rng(seed))
    y, x = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    radius = np.hypot(x / 0.76, y / 0.8) + 0.05 * canvas.noise(min(width, height) / 5)
    section = radius < 1
    canvas.stroma()
    haemorrhage = (np.hypot(x - 0.35, y + 0.25) + 0.03 * canvas.noise(60) < 0.19) & blood
    free = (radius < 0.93) & ~haemorrhage
    for index, (row, column) in enumerate(canvas.scatter(spacing=250, where=free)):
        if blood and index % 4 == 1:
            canvas.vessel(row, column)
        else:
            canvas.gland(row, column)
    canvas.bleed(haemorrhage)

    concentrations = ndimage.gaussian_filter(canvas.stains * section[..., None], (0.7, 0.7, 0))
    cells = ndimage.gaussian_filter(canvas.red_cells * section, 0.6)
    stroke = np.abs(np.hypot(x / 0.9, y / 0.93) - 1) * min(width, height) / 2
    pen = ((min(width, height) / 70 - stroke) / 2).clip(0, 1) * (x < -0.6) * ink
    pen = pen * (1 + 0.15 * canvas.noise(25))
    density = concentrations @ STAIN_MATRIX.T.astype(np.float32)
    density += cells[..., None] * RED_CELL + pen[..., None].astype(np.float32) * GREEN_PEN
    density += canvas.rng.standard_normal(density.shape, np.float32) * 0.004
    found = [pen > 0.3, cells > 0.3, concentrations.sum(axis=-1) > 0.1]
    classes = np.select(found, [INK, BLOOD, TISSUE], GLASS).astype(np.uint8)
    return Section(to_rgb(density, BACKGROUND), concentrations, classes)


def write_slide(path: PathLike, rgb: Pixels, *, tile: int = 256, compression: str = "jpeg") -> None:
    """Save pixels as a scanner would: a tiled TIFF with levels four times apart."""
    image, mpp = Image.fromarray(rgb), MPP
    with TiffWriter(path) as writer:
        while mpp == MPP or max(image.size) >= tile:
            writer.write(
                np.asarray(image),
                tile=(tile, tile),
                photometric="rgb",
                compression=compression,
                compressionargs={"level": 92} if compression == "jpeg" else None,
                resolution=(1e4 / mpp, 1e4 / mpp),
                resolutionunit="centimeter",
                subfiletype=int(mpp > MPP),
                metadata=None,
            )
            image, mpp = image.reduce(4), mpp * 4


class _Canvas:
    def __init__(self, height: int, width: int, rng: np.random.Generator) -> None:
        self.shape, self.rng = (height, width), rng
        self.stains = np.zeros((height, width, 2), np.float32)
        self.red_cells = np.zeros(self.shape, np.float32)
        self._grain = self.noise(2.5)

    def noise(self, size: float) -> Floats:
        """Smooth noise of about unit variance, with features of `size` pixels."""
        coarse = self.rng.standard_normal([int(side / size) + 3 for side in self.shape], np.float32)
        fine = Image.fromarray(coarse).resize(self.shape[::-1], Image.Resampling.BICUBIC)
        return np.asarray(fine)

    def scatter(self, spacing: float, where: Mask) -> list[list[int]]:
        """The points of a shaken hexagonal grid that fall on `where`."""
        rows, columns = np.mgrid[0 : self.shape[0] : spacing * 0.87, 0 : self.shape[1] : spacing]
        columns[::2] += spacing / 2
        points = np.stack([rows.ravel(), columns.ravel()], axis=1)
        points = (points + self.rng.uniform(-0.2, 0.2, points.shape) * spacing).astype(int)
        points = points[((points >= 0) & (points < self.shape)).all(axis=1)]
        return points[where[tuple(points.T)]].tolist()

    def stroma(self) -> None:
        """Wavy collagen, with fibroblasts that lie along it and clusters of lymphocytes."""
        flow = 160 * self.noise(420) + 9 * self.noise(45) + np.arange(self.shape[0])[:, None]
        fibres = np.sin(flow * 0.55 + 1.3 * self.noise(14)) + 0.6 * np.sin(flow * 0.19)
        eosin = 0.72 + 0.12 * self.noise(150) + 0.24 * fibres + 0.06 * self._grain
        self.stains[..., 1] = eosin.clip(0.14)
        self.stains[..., 0] = 0.03
        tilts = np.arctan2(np.gradient(flow, axis=1), np.gradient(flow, axis=0))
        for row, column in self.scatter(44, self.noise(30) > -0.5):
            self._nucleus(row, column, 3, 9, tilts[row, column])
        for row, column in self.scatter(15, self.noise(170) + 0.7 * self.noise(12) > 1.25):
            self._nucleus(row, column, 5, 5.5, 0)

    def gland(self, row: int, column: int) -> None:
        """A ring of columnar cells around an empty lumen."""
        tall, wide, tilt = *self.rng.uniform(58, 92, 2), self.rng.uniform(0, np.pi)
        wall = self._ellipse(row, column, tall, wide, tilt)
        self.stains[wall] = np.outer(1 + 0.2 * self._grain[wall], (0.16, 0.42))
        self.stains[self._ellipse(row, column, tall - 42, wide - 42, tilt)] = 0
        for angle in np.linspace(0, 2 * np.pi, int((tall + wide) / 4.6), endpoint=False):
            depth = self.rng.uniform(11, 17)
            y, x = (tall - depth) * np.sin(angle), (wide - depth) * np.cos(angle)
            y, x = y * np.cos(tilt) - x * np.sin(tilt), y * np.sin(tilt) + x * np.cos(tilt)
            self._nucleus(row + y, column + x, 4.8, 9.5, -np.arctan2(y, x))

    def vessel(self, row: int, column: int) -> None:
        tall, wide, tilt = *self.rng.uniform(30, 70, 2), self.rng.uniform(0, np.pi)
        wall = self._ellipse(row, column, tall + 9, wide + 9, tilt)
        self.stains[wall] = np.outer(1 + 0.12 * self._grain[wall], (0.05, 1.0))
        lumen = np.zeros(self.shape, bool)
        lumen[self._ellipse(row, column, tall, wide, tilt)] = True
        self.bleed(lumen)

    def bleed(self, where: Mask) -> None:
        """Pack a region with red cells, each paler in its middle."""
        self.stains[where] = 0
        for row, column in self.scatter(10.5, where):
            strength = self.rng.uniform(0.8, 1.2)
            cell = self._ellipse(row, column, 6.2, self.rng.uniform(5, 6.5), self.rng.uniform(0, 3))
            self.stains[cell], self.red_cells[cell] = 0, strength
            self.red_cells[self._ellipse(row, column, 2.2, 2.2, 0)] = 0.7 * strength

    def _nucleus(self, row: float, column: float, tall: float, wide: float, tilt: float) -> None:
        size, strength = self.rng.uniform(0.85, 1.15), self.rng.uniform(1.3, 2.1)
        at = self._ellipse(row, column, tall * size, wide * size, tilt)
        self.stains[at] = np.outer((1 + 0.2 * self._grain[at]).clip(0.3), (strength, 0.04))

    def _ellipse(
        self, row: float, column: float, tall: float, wide: float, tilt: float
    ) -> tuple[Positions, Positions]:
        return draw.ellipse(row, column, tall, wide, self.shape, tilt)
