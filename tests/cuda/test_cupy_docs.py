"""The manual's blocks that import CuPy. tests/project/test_docs.py runs the others."""

import pytest
from doc_pages import pages_that_need, run_page
from test_cupy import cupy
from test_cupy import pytestmark as pytestmark


@pytest.mark.parametrize("page", pages_that_need("cupy"), ids=lambda page: page.name)
def test_a_page_runs_with_cupy(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrays = [value for value in run_page(page, "cupy").values() if isinstance(value, cupy.ndarray)]
    assert arrays
    for array in arrays:
        array.get()  # A kernel's error shows only once something waits for it.
