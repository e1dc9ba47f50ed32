"""Stain maps, masks and colour normalisation for gigapixel pathology slides.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that
`import wsiproc` loads none of numba, dask and zarr.
"""

import lazy_loader

from wsiproc.core.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
