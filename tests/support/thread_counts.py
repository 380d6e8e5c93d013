"""For the promise that a result's bits do not depend on the number of threads."""

import pyconvops as co


def has_the_same_bits(counts, function, *arguments):
    """Whether the call's array, or list of arrays, is the same on each number of threads."""
    before, results = co.get_num_threads(), set()
    try:
        for count in counts:
            co.set_num_threads(count)
            result = function(*arguments)
            arrays = result if isinstance(result, list) else [result]
            results.add(tuple(array.tobytes() for array in arrays))
    finally:
        co.set_num_threads(before)
    return len(results) == 1
