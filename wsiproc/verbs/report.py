"""One self-contained HTML page on a slide or a cohort."""

from pathlib import Path

from wsiproc.core.errors import FormatError, UsageError
from wsiproc.core.files import PathLike
from wsiproc.core.tables import spelt
from wsiproc.outputs.ownership import is_kept, signed_file
from wsiproc.outputs.result import Result
from wsiproc.reports.cohort_page import cohort_page
from wsiproc.reports.slide_page import slide_page
from wsiproc.reports.sources import Results, find_results, find_sources
from wsiproc.slides.discovery import Slides
from wsiproc.slides.slide import Slide, open_slide


def report(
    results: Results, output: PathLike, *, slides: Slides | None = None, overwrite: bool = False
) -> Path:
    """Write the report of one result, or of a cohort if there are several. Returns its path.

    Args:
        results: Results, their paths or URLs, folders of them (searched recursively), or the
            records of `run_many`. A cohort's failed and unfinished slides are listed in the page.
        output: The `.html` file.
        slides: The source slides, or folders or lists that hold them, for pictures in true colour.
            They are matched by content. Without them, pictures are recombined from the stains.
        overwrite: Replace an earlier report.
    """
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{output}: a report must end in .html")
    is_kept(output, "report", None, overwrite)  # Refuse before the work.
    members = find_results(results)
    first = members[0]
    if not any(member.result for member in members):
        others = f" (and none of the other {len(members) - 1} is finished)" * (len(members) > 1)
        raise FormatError(f"{first.path}: {first.problem}{others}")
    sources = {} if slides is None else find_sources(slides, members)

    def slide_of(result: Result) -> Slide | None:
        slide = sources.get(result.fingerprint)
        return slide and open_slide(slide, icc=bool(result.header.settings.get("icc")))

    if len(members) == 1 and first.result is not None:
        page = slide_page(first.name, first.result, slide_of(first.result))
    else:
        page = cohort_page(members, slide_of)
    with signed_file(output, "report", overwrite) as file:
        file.write(spelt(page).encode(errors="replace"))  # A name need not be valid UTF-8.
    return Path(output)
