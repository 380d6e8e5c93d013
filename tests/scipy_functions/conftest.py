"""These tests compare with SciPy, which an installed wheel's tests need not have."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("scipy") else ["test_*.py"]
