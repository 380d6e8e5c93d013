"""Finds and runs the `python` blocks of the manual."""

import doctest
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OPTIONAL_IMPORT = re.compile(r"\b(?:import|from) (?:pyconvops\.)?(cupy|torch)\b")


class Block(NamedTuple):
    source: str
    line: int
    needs: frozenset[str]  # the optional packages that it imports


def blocks_of(page):
    text = page.read_text()
    return [
        Block(
            source=found[1],
            line=text.count("\n", 0, found.start(1)),
            needs=frozenset(OPTIONAL_IMPORT.findall(found[1])),
        )
        for found in BLOCK.finditer(text)
    ]


def pages_that_need(package):
    return [page for page in PAGES if any(package in block.needs for block in blocks_of(page))]


def assert_passes(test):
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert runner.run(test, out=report.append, clear_globs=False).failed == 0, "".join(report)


def run_page(page, package=None):
    """Run the blocks that need no optional package but this one, and return their names.

    They share their names. Those with prompts must print what they show.
    """
    names = {"__name__": "__main__"}
    for source, line, needs in blocks_of(page):
        if needs - {package}:
            continue
        if source.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(source, {}, page.name, str(page), line)
            test.globs = names
            assert_passes(test)
        else:
            exec(compile("\n" * line + source, page, "exec"), names)
    return names
