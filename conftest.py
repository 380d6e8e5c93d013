"""Docstring examples take `np` and `co` as imported."""

import numpy as np
import pytest

import pyconvops as co


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, co=co)
