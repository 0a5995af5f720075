"""A Sphinx extension that gives a page to each file of the repository that the manual links to.

The manual links to source files with ordinary relative links, which work in the repository. In the
built site, Sphinx would offer such a file only as a download. This extension shows it as a page
with highlighted code instead. A link to a folder shows the Python files in that folder.
"""

from collections.abc import Iterator
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

LANGUAGES = {".py": "python", ".json": "json", ".toml": "toml", ".md": "markdown"}


def page_of(path: str) -> str:
    return f"source/{path}"


def linked_path(app: Sphinx, link: nodes.Element) -> str | None:
    """Return the file or folder that a Markdown link names, or None for a page or a picture."""
    if link.get("reftype") != "myst" or not link["reftarget"]:
        return None
    if link.get("refdomain") == "doc":  # MyST takes every Markdown file for a page of the site.
        is_page = link["reftarget"] in app.env.found_docs
        return None if is_page else f"{link['reftarget']}.md"
    path, absolute = app.env.relfn2path(link["reftarget"])
    return path if Path(absolute).exists() and not path.endswith(".png") else None


def redirect_links(app: Sphinx, doctree: nodes.document) -> None:
    """Point a page's links to files at those files' pages, and record which pages are needed."""
    docname = app.env.docname
    for kind in (addnodes.download_reference, addnodes.pending_xref):
        for link in list(doctree.findall(kind)):
            if path := linked_path(app, link):
                app.env.metadata[docname].setdefault("linked_files", []).append(path)
                uri = app.builder.get_relative_uri(docname, page_of(path))
                text = link.children[0].children
                link.replace_self(nodes.reference("", "", *text, refuri=uri, internal=True))


def file_pages(app: Sphinx) -> Iterator[tuple[str, dict[str, str], str]]:
    """Yield the name, the contents and the template of each linked file's page."""
    paths = {path for page in app.env.metadata.values() for path in page.get("linked_files", [])}
    for path in sorted(paths):
        target = app.srcdir / path
        body = f"<h1>{target.name}</h1>"
        for file in sorted(target.glob("*.py")) if target.is_dir() else [target]:
            language = LANGUAGES.get(file.suffix, "text")
            body += f"<p><code>{file.relative_to(app.srcdir).as_posix()}</code></p>"
            body += app.builder.highlighter.highlight_block(file.read_text("utf-8"), language)
        yield page_of(path), {"title": target.name, "body": body}, "page.html"


def setup(app: Sphinx) -> dict[str, bool]:
    # The priority puts this before Sphinx's own collector of downloads, which has 500.
    app.connect("doctree-read", redirect_links, priority=400)
    app.connect("html-collect-pages", file_pages)
    return {"parallel_read_safe": True}
