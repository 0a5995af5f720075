"""Sphinx's settings for the manual. Build it from the root of the repository:

    sphinx-build -W -c docs . build/manual

Sphinx's source folder is the root of the repository, and not `docs/`. That lets it read the
notebooks and the changelog where they are, so one relative link works both in the repository and
in the built site. Neither the build nor the built site uses the network.
"""

import inspect
import os
import sys
from pathlib import Path
from unittest.mock import Mock

DOCS = Path(__file__).parent
sys.path[:0] = [str(DOCS.parent), str(DOCS / "_sphinx")]
# The modules `device` and `ladder` can be imported only with a CUDA extra or in the simulator.
os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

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

# The reference, which is made from the docstrings.
default_role = "py:obj"  # `Single backticks` mark code, and link to it if it is a public name.
smartquotes_action = "De"  # Values such as "cpu" keep straight quotes, so that they can be copied.
napoleon_google_docstring = False
napoleon_use_param = False  # Keeps several arguments that share one description together.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False
autodoc_typehints = "none"  # The docstrings give the types in words.
autodoc_preserve_defaults = True
autodoc_member_order = "bysource"
# These are mocked, so that the build does not need the three libraries. The private modules among
# them use PyTorch or JAX as they are imported, in ways that a mock of the library cannot follow.
autodoc_mock_imports = [
    "dask",
    "jax",
    "torch",
    "numba_softmax.jax._caller",
    "numba_softmax.torch._caller",
    "numba_softmax.torch._direct",
    "numba_softmax.torch._dtensors",
    "numba_softmax.torch._fsdp",
    "numba_softmax.torch._linear_caller",
]
# This one holds a decorator of the public functions, which must leave them as they are.
sys.modules["numba_softmax.torch._autograd"] = Mock(quick=lambda function: function)

templates_path = [str(DOCS / "_templates")]
html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_additional_pages = {"index": "redirect.html"}
html_copy_source = False
html_show_copyright = False


def signature_of_pytorch_module(app, what, name, obj, *_):
    """Take this class's signature from `__init__`. Its mocked base has a misleading `__new__`."""
    if name != "numba_softmax.torch.CrossEntropyLoss":
        return None
    _self, *parameters = inspect.signature(obj.__init__).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters])), ""


def setup(app):
    app.connect("autodoc-process-signature", signature_of_pytorch_module)
