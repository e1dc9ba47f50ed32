"""The target of a normalisation, described once, and the normaliser from each source to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from wsiproc.core.declaring import Keywords, refuse_idle
from wsiproc.engine.pool import Pool
from wsiproc.engine.reading import Reading
from wsiproc.fitting.model import Fit
from wsiproc.normalization.appearance import (
    Appearance,
    NormalizeSettings,
    appearance_of,
    builtin_target,
    describe,
    make_normalizer,
    normalize_settings,
)
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.sampling.saved import FITTING, Saved, load_saved
from wsiproc.sampling.slide_fits import from_samples, naming
from wsiproc.slides.discovery import Slides
from wsiproc.slides.slide import View

#: Slides to pool, or a fit or a normaliser, or the path of a saved one.
type Colours = Slides | Saved


@dataclass(frozen=True)
class Target:
    settings: NormalizeSettings
    appearance: Appearance
    #: Stands for it among an output's settings. Unlike fitted numbers, it is alike on any machine.
    identity: object
    paths: tuple[str, ...]  #: Of its slides.

    def normalizer(self, source: Saved | Sequence[View], pool: Pool) -> Normalizer:
        """The normaliser from something saved, or from slides that are fitted now."""
        join = partial(make_normalizer, target=self.appearance, settings=self.settings)
        if isinstance(source, Saved):
            return join(appearance_of(source, self.settings), icc=source.icc)
        seen, icc = _describe(source, self.settings, pool), any(v.slide.icc for v in source)
        return naming(source[0], partial(join, seen, icc=icc))


def resolve_target(
    target: Colours | None,
    keywords: Keywords,
    reading: Reading,
    pool: Pool,
    *,
    saved: Saved | None = None,
    fits_source: bool = True,
    serve_elsewhere: Sequence[str] = (),
) -> Target:
    """Check the options of a normaliser, and describe its target. None is the built-in one.

    Args:
        saved: The source, if it is a saved fit or normaliser.
        fits_source: False if the source's fit comes from elsewhere.
        serve_elsewhere: Options that the call uses, whether or not the normaliser does.
    """
    theirs, views = load_saved(target), []
    if theirs is None and target is not None and not isinstance(target, Saved):
        views = _views(target, reading)
    methods = [end.method for end in (saved, theirs) if end and _sets_method(end)]
    method = next(iter(methods), None) if keywords["method"] is None else keywords["method"]
    settings = normalize_settings(**{**keywords, "method": method})
    own = {name: value for name, value in keywords.items() if name not in serve_elsewhere}
    _refuse_idle(own, settings.method, fits_source and saved is None, fits_target=bool(views))
    if theirs is not None:
        return Target(settings, appearance_of(theirs, settings), theirs, ())
    appearance = _describe(views, settings, pool) if views else builtin_target(settings)
    paths = tuple(view.slide.path for view in views if view.slide.path)
    return Target(settings, appearance, [view.settings for view in views], paths)


def _views(target: Slides, reading: Reading) -> list[View]:
    """Slides are read at the source's `mpp` where they can be, and else at their level 0."""
    views, mpp = Reading(icc=reading.icc).views(target), reading.mpp or 0
    return [v.slide.view(mpp=mpp).scanned(v.roi) if v.mpp and v.mpp < mpp else v for v in views]


def _sets_method(end: Saved) -> bool:
    """A normaliser sets the default method, and so does a fit whose estimator was chosen."""
    return not isinstance(end, Fit) or end.method != "bksvd"


def _describe(views: Sequence[View], settings: NormalizeSettings, pool: Pool) -> Appearance:
    make = partial(describe, settings=settings)
    return from_samples(views, make, settings.fit, pool, with_glass=settings.method == "linpict")


def _refuse_idle(keywords: Keywords, method: str, fits_source: bool, fits_target: bool) -> None:
    """Refuse the options of a fit that bear on neither end of a normaliser."""
    if method == "linpict":
        unseeded = [name for name in FITTING if name not in ("method", "seed")]
        refuse_idle(keywords, unseeded, "the method linpict fits no stains and no glass")
    if not fits_source:
        refuse_idle(keywords, ["background"], "the saved fit holds the slide's glass")
    if not (fits_source or fits_target):
        # A name for the stains also says what saved fits are, and so lets unlike ones be joined.
        is_name = isinstance(stains := keywords.get("stains"), str) and stains.isalpha()
        names = [name for name in FITTING if name not in ("method", "stains" * is_name)]
        refuse_idle(keywords, names, "both the source and the target are fitted already")
    if keywords.get("blood") != "published":
        refuse_idle(
            keywords, ["percentile"], "a normaliser has a threshold only with --blood published"
        )
