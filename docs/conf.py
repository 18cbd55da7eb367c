"""Build the manual, with no network, by `sphinx-build -W docs site`."""

import sys
from pathlib import Path

DOCS = Path(__file__).parent
sys.path[:0] = [str(DOCS), str(DOCS.parent)]

import reversediff  # noqa: E402

project = html_title = "reversediff"
release = reversediff.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "page_code", "supported"]
myst_heading_anchors = 3

default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
# Small enough that a line of 100 characters needs no scrolling.
html_theme_options = {"light_css_variables": {"code-font-size": "0.74rem"}}
html_show_copyright = False
