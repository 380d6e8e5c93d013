"""Every example in the manual and in the docstrings runs, and every link leads somewhere."""

import doctest
import importlib.util
import pkgutil
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import pyconvops as co

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OPTIONAL_IMPORT = re.compile(r"\b(?:import|from) (cupy|torch)\b")
SUBMODULES = [module.name for module in pkgutil.walk_packages(co.__path__, "pyconvops.")]
MODULES = ["pyconvops", *(name for name in SUBMODULES if "cuda" not in name)]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def is_installed(name):
    return name in sys.modules or importlib.util.find_spec(name) is not None


def assert_passes(test):
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert runner.run(test, out=report.append, clear_globs=False).failed == 0, "".join(report)


@each_page
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    """Its `python` blocks share their names. Those with prompts must print what they show."""
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        source, line = example[1], text.count("\n", 0, example.start(1))
        if not all(map(is_installed, OPTIONAL_IMPORT.findall(source))):
            continue
        if source.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(source, {}, page.name, str(page), line)
            test.globs = names
            assert_passes(test)
        else:
            exec(compile("\n" * line + source, page, "exec"), names)


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    for test in doctest.DocTestFinder().find(module, extraglobs={"np": np, "co": co}):
        assert_passes(test)


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []
