"""An MkDocs hook that adds the README, and each file outside docs/ that a page links to.

The pages then use the same relative links in a checkout and on the site.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent

ROOT_PAGES = {"index.md": ROOT / "README.md", "changelog.md": ROOT / "CHANGELOG.md"}

LINK = re.compile(r'(?:(?<=\]\()|(?<=src="))(?!https?:)[^)#"]+')
"""The path of a link or an image, without its anchor."""


def source_of(page_name: str) -> Path:
    return ROOT_PAGES.get(page_name, DOCS / page_name)


def name_on_site(path: Path) -> str:
    for name, source in ROOT_PAGES.items():
        if path == source:
            return name
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"files/{os.path.relpath(path, ROOT)}.md"


def listing(path: Path) -> str:
    """A page that shows the file's text."""
    language, text = path.suffix.lstrip("."), path.read_text("utf-8")
    return f"# {path.relative_to(ROOT)}\n\n````{language}\n{text}\n````\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, source in ROOT_PAGES.items():
        files.append(File.generated(config, name, abs_src_path=str(source)))
    linked = set()
    for page in files.documentation_pages():
        folder = source_of(page.src_uri).parent
        linked |= {(folder / link).resolve() for link in LINK.findall(page.content_string)}
    for path in sorted(linked):
        if path.is_file() and (name := name_on_site(path)).startswith("files/"):
            hidden = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, name, content=listing(path), inclusion=hidden))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    if page.file.src_uri.startswith("files/"):
        return markdown
    folder = source_of(page.file.src_uri).parent

    def relink(link: re.Match[str]) -> str:
        path = (folder / link[0]).resolve()
        return name_on_site(path) if path.is_file() else link[0]

    return LINK.sub(relink, markdown)
