"""MkDocs hooks that add the README, the tutorials and the API reference. The README gives the menu."""

from __future__ import annotations

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from reference import RETURNED, Reference

ROOT = Path(__file__).parent.parent


def _in_site(markdown: str) -> str:
    """With links that are written for the repository turned into those of the site, whose top is docs/."""
    markdown = re.sub(r"\]\((?:\.\./(?=tutorials/)|(\.\./)?docs/)", r"](\1", markdown)
    return re.sub(r"(\]\((?:tutorials/)?\w+)\.py\)", r"\1.md)", markdown)


def on_page_markdown(markdown: str, **_: object) -> str:
    return _in_site(markdown)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme, reference = (ROOT / "README.md").read_text(encoding="utf-8"), Reference().pages
    pages = {"index.md": readme} | {f"api/{name}.md": text for name, text in reference.items()}
    for path in ROOT.glob("tutorials/*.md"):
        pages[f"tutorials/{path.name}"] = path.read_text(encoding="utf-8")
    for path in ROOT.glob("tutorials/[0-9]*.py"):
        pages[f"tutorials/{path.stem}.md"] = f"# {path.name}\n\n````python\n{path.read_text('utf-8')}````\n"
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))

    manual = re.findall(
        r"^\| \[(.+?)\]\((.+?)\)", _in_site(readme.partition("\n## Manual\n")[2]), re.MULTILINE
    )
    api = [{"Returned objects" if name == RETURNED else name: f"api/{name}.md"} for name in reference]
    config.nav = [{"Home": "index.md"}, *({title.replace("`", ""): page} for title, page in manual)]
    config.nav.append({"API reference": api})
    return files
