"""From samples to a normaliser: describe the source, describe the target, and join the two."""

from collections.abc import Sequence
from dataclasses import replace

from wsiproc.core.errors import StainError, UsageError
from wsiproc.core.options import NormalizeMethod, NormalizeOptions
from wsiproc.fitting.from_samples import fit_lab, fit_profile
from wsiproc.fitting.model import Fit
from wsiproc.fitting.profile import LabProfile, Profile
from wsiproc.fitting.sample import Sample
from wsiproc.fitting.settings import FitSettings, fit_settings
from wsiproc.normalization import typical
from wsiproc.normalization.clusters import ClusterProfile, fit_clusters
from wsiproc.normalization.normalizer import Normalizer, transfer_type
from wsiproc.stains.estimators import ESTIMATORS
from wsiproc.stains.vectors import HDAB, OTHER, TITLES, Stains

#: All that a method needs to know of a source or a target.
Appearance = Profile | LabProfile | ClusterProfile


class NormalizeSettings(NormalizeOptions):
    fit: FitSettings


def normalize_settings(**keywords: object) -> NormalizeSettings:
    options = NormalizeOptions.of(keywords)
    if options.method != "linpict" and options != NormalizeOptions(method=options.method):
        raise UsageError(
            f"clusters and published are options of the method linpict, not {options.method}"
        )
    estimator = options.method if options.method in ESTIMATORS else None
    return NormalizeSettings(**vars(options), fit=fit_settings(**keywords | {"method": estimator}))


def describe(samples: Sequence[Sample], settings: NormalizeSettings) -> Appearance:
    """Fit only what the method needs. Several samples are pooled with equal weights."""
    if settings.method == "linpict":
        return fit_clusters(samples, settings.clusters, settings.published, settings.fit.seed)
    return (fit_lab if settings.method == "reinhard" else fit_profile)(samples, settings.fit)


def appearance_of(saved: Fit | Normalizer, settings: NormalizeSettings) -> Appearance:
    """What a fit holds for the method. A normaliser stands for its target."""
    if isinstance(saved, Fit):
        return _of_fit(saved, settings.method)
    target = saved.transfer.target
    if type(target) is not _KINDS.get(settings.method, Profile):
        raise UsageError(
            f"a {saved.method} normaliser cannot serve the method {settings.method}; "
            f"pass --method {saved.method}"
        )
    if isinstance(target, ClusterProfile) and len(target.clusters) != settings.clusters:
        count = len(target.clusters)
        raise UsageError(f"the saved normaliser has {count} clusters; pass --clusters {count}")
    return target


def builtin_target(settings: NormalizeSettings) -> Appearance:
    """A typical H&E on neutral glass."""
    if settings.method == "linpict":
        raise UsageError("the method linpict has no built-in target; pass a smear as --target")
    if settings.fit.stains in (HDAB, OTHER):
        raise UsageError("the built-in target is H&E; for other stains pass --target")
    if settings.method == "reinhard":
        return typical.LAB
    return typical.PURE_DYES if settings.method == "ruifrok" else typical.PROFILE


def make_normalizer(
    source: Appearance, target: Appearance, settings: NormalizeSettings, icc: bool = False
) -> Normalizer:
    """Join two appearances that were made for the same settings."""
    if not (isinstance(source, ClusterProfile) or isinstance(target, ClusterProfile)):
        if (stated := settings.fit.stains) is not None:
            if stated.is_own:
                stated = replace(stated, like=source.stain_type)
            source, target = _as_stated(source, stated), _as_stated(target, stated)
        elif source.stain_type != target.stain_type:
            raise StainError(_unlike(source, target))
    return Normalizer(settings.method, transfer_type(settings.method)(source, target), icc)


_KINDS = {"reinhard": LabProfile, "linpict": ClusterProfile}


def _of_fit(fit: Fit, method: NormalizeMethod) -> Appearance:
    if method == "linpict":
        raise UsageError(
            "a fit cannot serve the method linpict; give an image or a saved linpict normaliser"
        )
    if method == "reinhard":
        return LabProfile(fit.lab, fit.stain_type, fit.warnings)
    if method in ("palette", fit.method):
        return fit.profile
    warning = (
        f"a fit made with {fit.method} is paired with {method}, so the two "
        "estimators' own difference is normalised too"
    )
    return replace(fit.profile, warnings=(*fit.warnings, warning))


def _as_stated(end: Profile | LabProfile, stated: Stains) -> Profile | LabProfile:
    """What the user states holds for a saved end too."""
    if isinstance(end, LabProfile):
        return replace(end, stain_type=stated.type)
    return replace(end, stains=replace(end.stains, names=stated.names, like=stated.like))


def _unlike(source: Profile | LabProfile, target: Profile | LabProfile) -> str:
    swapped = [f" ({w})" for end in (source, target) for w in end.warnings if "BGR" in w]
    return (
        f"the stain type is {source.stain_type} ({TITLES[source.stain_type]}), but the target's "
        f"is {target.stain_type} ({TITLES[target.stain_type]}){''.join(swapped[:1])}; give a "
        f"--target of its own type, give both the same --stains, such as {target.stain_type}, "
        "or use --method linpict"
    )
