"""The manual's commands and code run, and its links lead somewhere."""

import re
import shlex
import subprocess
import tomllib
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import sigcli

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SMALL = ["paths.train=64", "paths.validation=64", "paths.test=64"]
# A line with its continuations, or with the document that it is fed.
COMMAND = re.compile(r"^.*<<(\w+)\n(?:.*\n)*?\1$|^(?:.*\\\n)*.+$", re.MULTILINE)


def name_of(page):
    return str(page.relative_to(ROOT))


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    return [(token.info, token.content) for token in tokens(page) if token.type == "fence"]


def check_setup_command(program, words):
    """These install things or take minutes, so only their names are checked."""
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    if program == "make":
        assert set(words) <= set(re.findall(r"^(\w+):", makefile, re.MULTILINE))
    elif program == "pip":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        extras = re.fullmatch(r"install \.\[(.*)\]", " ".join(words))[1].split(",")
        assert set(extras) <= set(project["optional-dependencies"])
    else:
        environment = re.search(r"^VENV \?= (.*)", makefile, re.MULTILINE)[1]
        assert [program, *words] == ["source", f"{environment}/bin/activate"]


def run_commands(script, cli):
    for command in (found[0] for found in COMMAND.finditer(script)):
        program, *words = shlex.split(command.replace("\\\n", " "), comments=True)
        if program == "sigcli":
            outcome = cli(
                shlex.join(words + SMALL * (words[0] == "run" and "model=history" not in words))
            )
            assert "could not be drawn" not in outcome.err
        elif program in ("cat", "mkdir"):
            subprocess.run(["sh", "-c", command], check=True)
        else:
            check_setup_command(program, words)


@pytest.mark.parametrize(
    "page",
    [
        ROOT / "README.md",
        *sorted(ROOT.glob("docs/guide/*.md")),
        ROOT / "docs/reference/signatures.md",
    ],
    ids=name_of,
)
def test_every_block_runs(cli, monkeypatch, page):
    run, names = sigcli.run, {}
    monkeypatch.setattr(sigcli, "run", lambda *words, **keys: run(*words, *SMALL, **keys))
    assert blocks(page)
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        elif language not in ("text", "math", "yaml"):
            assert language == "sh", "teach this test to run the block"
            run_commands(code, cli)


def test_the_worked_signature_is_right():
    page, names = ROOT / "docs/guide/signatures.md", {}
    code = next(code for language, code in blocks(page) if language == "python")
    exec(code, names)
    rows = re.findall(r"^\| \w+ rise \|(.*)\|$", page.read_text(encoding="utf-8"), re.MULTILINE)
    table = [[float(cell) for cell in row.split("|")] for row in rows]
    assert sigcli.signature(names["paths"], depth=2).tolist() == table
    stated = re.findall(r"-?[\d.]+", code.rpartition("#")[2])
    assert sigcli.logsignature(names["paths"], depth=2).ravel().tolist() == [*map(float, stated)]


def anchors(page):
    """As GitHub makes them from the headings."""
    titles = [title for start, title in pairwise(tokens(page)) if start.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    parts = [part for token in tokens(page) for part in token.children or []]
    for link in filter(None, (part.attrs.get("href") or part.attrs.get("src") for part in parts)):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = map(name_of, ROOT.glob("docs/**/*.md"))
    assert [page for page in pages if f"({page})" not in readme] == []
