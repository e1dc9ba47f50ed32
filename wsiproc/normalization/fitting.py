"""From samples to a normaliser: describe the source, describe the target, and join the two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from wsiproc.errors import UsageError
from wsiproc.model.fit import Fit
from wsiproc.model.fitting import clean_pixels, fit_profile
from wsiproc.model.profile import Profile
from wsiproc.model.sample import Sample
from wsiproc.model.settings import FitSettings, fit_settings
from wsiproc.normalization import typical
from wsiproc.normalization.clusters import MAX_CLUSTERS, MIN_CLUSTERS, ClusterProfile, fit_clusters
from wsiproc.normalization.normalizer import Normalizer, transfer_type
from wsiproc.normalization.reinhard import LabTransfer
from wsiproc.normalization.stain_transfer import StainTransfer
from wsiproc.options import NormalizeMethod, choose, whole_number
from wsiproc.stains.lab import LabStatistics, lab_statistics
from wsiproc.stains.vectors import Stains

#: All that a method needs to know of a source or a target.
Appearance = Profile | LabStatistics | ClusterProfile


@dataclass(frozen=True)
class NormalizeSettings:
    method: NormalizeMethod
    fit: FitSettings
    clusters: int  #: LinPICT's K.
    published: bool  #: LinPICT as its paper gives it, not the steady form.


def normalize_settings(
    method: str = "bksvd", clusters: int = 3, published: bool = False, **fit_options: Any
) -> NormalizeSettings:
    """Check the options as users spell them."""
    chosen = choose("method", method, NormalizeMethod)
    clusters = whole_number("clusters", clusters, MIN_CLUSTERS, MAX_CLUSTERS)
    if published not in (True, False):
        raise UsageError(f"published must be True or False, not {published!r}")
    if method != "linpict" and (published or clusters != 3):
        raise UsageError(f"clusters and published are options of the method linpict, not {method}")
    if transfer_type(chosen) is StainTransfer:
        fit_options["method"] = method
    return NormalizeSettings(chosen, fit_settings(**fit_options), clusters, bool(published))


def describe(samples: Sequence[Sample], settings: NormalizeSettings) -> Appearance:
    """Fit only what the method needs. Several samples are pooled with equal weights."""
    if settings.method == "linpict":
        return fit_clusters(samples, settings.clusters, settings.published, settings.fit.seed)
    if settings.method == "reinhard":
        backgrounds = [sample.background for sample in samples]
        return lab_statistics(clean_pixels(samples, settings.fit), backgrounds)
    return fit_profile(samples, settings.fit)


def appearance_of(saved: Fit | Normalizer, settings: NormalizeSettings) -> Appearance:
    """What a fit holds for the method. A normaliser stands for its target."""
    if isinstance(saved, Fit):
        if settings.method == "linpict":
            raise UsageError(
                "a fit cannot serve the method linpict; give an image or a saved linpict normaliser"
            )
        if settings.method in ("reinhard", saved.method):
            return saved.lab if settings.method == "reinhard" else saved.profile
        warning = (
            f"a fit made with {saved.method} is paired with {settings.method}, so the two "
            "estimators' own difference is normalised too"
        )
        return replace(saved.profile, warnings=(*saved.warnings, warning))
    if transfer_type(saved.method) is not transfer_type(settings.method):
        raise UsageError(
            f"a {saved.method} normaliser cannot serve the method {settings.method}; "
            f"pass --method {saved.method}"
        )
    target = saved.transfer.target
    if isinstance(target, ClusterProfile) and len(target.clusters) != settings.clusters:
        count = len(target.clusters)
        raise UsageError(f"the saved normaliser has {count} clusters; pass --clusters {count}")
    return target


def builtin_target(settings: NormalizeSettings) -> Appearance:
    """A typical H&E on neutral glass."""
    if settings.method == "linpict":
        raise UsageError("the method linpict has no built-in target; pass a smear as --target")
    if not settings.fit.stains.is_he:
        raise UsageError("the built-in target is H&E; for other stains pass --target")
    if settings.method == "reinhard":
        return typical.LAB
    return typical.PURE_DYES if settings.method == "ruifrok" else typical.PROFILE


def make_normalizer(
    source: Appearance, target: Appearance, settings: NormalizeSettings, icc: bool = False
) -> Normalizer:
    """Join two appearances that were made for the same settings."""
    if isinstance(source, LabStatistics) and isinstance(target, LabStatistics):
        return Normalizer(settings.method, LabTransfer(source, target, settings.fit.stains.is_he))
    if isinstance(source, Profile) and isinstance(target, Profile):
        _check_same_stains(source.stains, target.stains)
    return Normalizer(settings.method, transfer_type(settings.method)(source, target), icc)


def _check_same_stains(source: Stains, target: Stains) -> None:
    if source.names != target.names:
        raise UsageError(
            f"the source shows {' and '.join(source.names)}, but the target "
            f"{' and '.join(target.names)}; give a --target fitted with the same --stains"
        )
