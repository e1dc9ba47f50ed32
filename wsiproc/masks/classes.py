"""The densities at which a pixel is glass."""

#: A pixel whose density is under this in every channel is glass.
GLASS_DENSITY = 0.06
#: Haze, such as mountant or a shadow, is glass: some channel is under `HAZE_DENSITY`, and it has
#: less colour than `HAZE_TINT`. In H&E only magenta beyond `HAZE_SHARE` of the density is colour.
HAZE_TINT, HAZE_SHARE, HAZE_DENSITY = 0.012, 0.1, 0.9
#: Without eosin, much of the tissue is faint and grey. It differs from haze by its grain, which is
#: over this much and this share of its density, and is tissue from this local density.
GRAIN, GRAIN_SHARE, FAINT_DENSITY = 0.007, 0.02, 0.03
