"""Sphinx's settings for the manual. Build it from the root of the repository:

    sphinx-build -W -c docs . build/manual

Sphinx's source folder is the root of the repository, and not `docs/`. That lets it read the
notebooks and the changelog where they are, so one relative link works both in the repository and
in the built site. Neither the build nor the built site uses the network.
"""

import sys
from pathlib import Path

DOCS = Path(__file__).parent
sys.path[:0] = [str(DOCS.parent), str(DOCS / "_sphinx")]

from numba_softmax import __version__  # noqa: E402

project = "numba_softmax"
release = __version__

root_doc = "docs/index"
include_patterns = ["docs/**", "notebooks/*.ipynb", "CHANGELOG.md"]
exclude_patterns = [".*", "**/.*", "build", "docs/_*"]

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "linked_files",
]

nb_execution_mode = "off"  # The stored outputs came from a GPU, which the build does not need.
nb_merge_streams = True
myst_heading_anchors = 4
default_role = "literal"  # In a docstring, `single backticks` mark code, as they do in Markdown.
napoleon_google_docstring = False

templates_path = ["_templates"]
html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_additional_pages = {"index": "redirect.html"}
html_copy_source = False
html_show_copyright = False
