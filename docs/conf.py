"""Sphinx settings for the manual. The build needs no network."""

import re

from sphinx.util.logging import getLogger

import wsiproc

project = "wsiproc"
release = wsiproc.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_show_copyright = False
html_theme_options = {"page_width": "1200px"}

# Links such as `masks.md#where-they-fail` then work here as they do in a repository browser.
myst_heading_anchors = 3

# Docstrings put code between single backticks, as Markdown does.
default_role = "literal"
maximum_signature_line_length = 80
toc_object_entries_show_parents = "hide"
napoleon_use_ivar = True
autodoc_member_order = "groupwise"
autodoc_preserve_defaults = True
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "special-members": "__call__, __getitem__, __len__",
    "show-inheritance": True,
    # Members of base classes are shown, except those of these built-in classes.
    "inherited-members": "object, BaseException, tuple, Sequence",
}


def add_navigation(app, name, source):
    """Make the sidebar from the index's headings and links, so the index stays plain Markdown."""
    if name != "index":
        return
    for section in source[0].split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        pages = "\n".join(re.findall(r"\]\(([\w-]+)\.md\)", section))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def swap_colons(app, what, name, member, options, lines):
    """Hide the colons in an attribute's text, or restore them. To napoleon, one ends a type."""
    if what in ("attribute", "property"):
        lines[:] = [line.translate(str.maketrans(":\0", "\0:")) for line in lines]


def hide_factories(app, what, name, member, options, signature, returns):
    """Sphinx cannot parse the `<factory>` that a dataclass shows for a default."""
    return (signature.replace("<factory>", "..."), returns) if signature else None


def warn_of_missing_names(app, environment):
    documented = {name for name, *_ in environment.get_domain("py").get_objects()}
    for name in wsiproc.__all__:
        if f"wsiproc.{name}" not in documented:
            getLogger(__name__).warning("wsiproc.%s is not in the API reference", name)


def setup(app):
    app.connect("source-read", add_navigation)
    for priority in (400, 600):  # Before and after napoleon.
        app.connect("autodoc-process-docstring", swap_colons, priority)
    app.connect("autodoc-process-signature", hide_factories)
    app.connect("env-check-consistency", warn_of_missing_names)
