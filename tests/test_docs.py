"""The manual's links and paths lead somewhere, and the README lists each of its pages."""

import re

from support.places import ROOT

README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = sorted(ROOT.glob("*.md")) + MANUAL


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def expand(pattern):
    """`a{b,c}` as the shell reads it: `ab` and `ac`."""
    braces = re.search(r"\{([^{}]*)\}", pattern)
    if not braces:
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [path for part in braces[1].split(",") for path in expand(before + part + after)]


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_paths_that_pages_name_exist():
    """A path may hold `*` and `{a,b}`. Of one with a PLACEHOLDER, the folder is checked."""
    named = re.compile(r"(?<![\w/.-])(?:src|tests|bench|scripts)/(?:[\w/.*-]|\{[\w/.*,-]*\})*")
    missing = [
        (page.name, path)
        for page in PAGES
        for pattern in named.findall(page.read_text())
        for path in expand(pattern.rstrip("./"))
        if not any(ROOT.glob(re.sub(r"/[^/]*[A-Z]{4}.*", "", path)))
    ]
    assert missing == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", README.read_text(), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == MANUAL
