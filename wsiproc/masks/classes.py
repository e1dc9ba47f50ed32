"""The pixel classes, and the context that they may depend on."""

GLASS, TISSUE, BLOOD, INK = 0, 1, 2, 3
OUTSIDE, UNREADABLE = 254, 255

NAMES = {
    GLASS: "glass",
    TISSUE: "tissue",
    BLOOD: "blood",
    INK: "ink",
    OUTSIDE: "outside",
    UNREADABLE: "unreadable",
}
COLOURS = {
    TISSUE: (60, 180, 75),
    BLOOD: (255, 215, 0),
    INK: (0, 110, 255),
    OUTSIDE: (128, 128, 128),
    UNREADABLE: (255, 0, 255),
}

#: A pixel's class depends only on its own cell of a fixed grid with this side. TIFF tiles are
#: multiples of 16, so no block needs a halo.
CELL = 16

#: A pixel whose density is under this in every channel is glass.
GLASS_DENSITY = 0.06
#: So is haze, such as mountant or a shadow: some channel is under `HAZE_DENSITY`, and it has less
#: colour than `HAZE_TINT`. In H&E only magenta beyond `HAZE_SHARE` of the density is colour.
HAZE_TINT, HAZE_SHARE, HAZE_DENSITY = 0.012, 0.1, 0.9
#: Without eosin, much of the tissue is faint and grey. It differs from haze by its grain, which is
#: over this much and this share of its density, and is tissue from this local density.
GRAIN, GRAIN_SHARE, FAINT_DENSITY = 0.007, 0.02, 0.03
