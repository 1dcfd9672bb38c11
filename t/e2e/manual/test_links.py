"""Links within the manual, and the source's references to it, lead somewhere."""

import re
from urllib.parse import unquote

from api_support import TOP

PAGES = [TOP / "README.md", TOP / "CHANGELOG.md", *sorted(TOP.glob("docs/**/*.md"))]
SOURCE_FOLDERS = "base docs examples packaging proto server shutdown storage t".split()
SOURCE_FILES = "Makefile.am", "configure.ac", "bootstrap", "Containerfile"
NAME = re.compile(r"(?<![\w/-])(?:[\w/-]+\.md\b|[\w/]*docs/[\w/-]+\.(?:png|svg|yaml))")


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors_of(page):
    """As GitHub makes them."""
    anchors = []
    for heading in re.findall(r"(?m)^#+ (.*)", prose_of(page)):
        words = re.sub(r"\]\(.*?\)", "", heading).lower()
        anchor = first = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{first}-{repeats}"
        anchors.append(anchor)
    return anchors


def leads_somewhere(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_link_in_the_manual_leads_somewhere():
    links = [(page, link) for page in PAGES
             for link in re.findall(r"\]\(([^)\s]+)\)", re.sub("`[^`]*`", "", prose_of(page)))
             if not re.match("[a-z]+:", link)]
    assert len(links) > len(PAGES)
    broken = [f"{page.relative_to(TOP)}: {link}" for page, link in links
              if not leads_somewhere(page, link)]
    assert not broken, "\n".join(broken)


def test_every_page_that_the_source_names_exists():
    """A name without docs/ in front of it may be that of a page in any folder."""
    files = [*(TOP / name for name in SOURCE_FILES),
             *(path for folder in SOURCE_FOLDERS for path in (TOP / folder).rglob("*")
               if path.is_file() and path.suffix not in (".md", ".png", ".pyc")
               and "seeds" not in path.parts)]
    broken = []
    for path in files:
        text = path.read_text(errors="replace")
        for name in set(NAME.findall(text)):
            if "docs/" in name:
                exists = (TOP / name[name.rindex("docs/"):]).exists()
            else:
                exists = any(page.match(name.rpartition("/")[2]) for page in PAGES)
            if not exists:
                broken.append(f"{path.relative_to(TOP)}: {name}")
    assert not broken, "\n".join(broken)
