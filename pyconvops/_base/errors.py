"""The exceptions of our own."""


class ShapeError(ValueError, TypeError):
    """Shapes or geometry that do not fit together.

    Libraries disagree on whether that is a `ValueError` or a `TypeError`, so it is both.

    Examples
    --------
    >>> co.conv(np.ones((1, 1, 2)), np.ones((1, 1, 2)), stride=0)
    Traceback (most recent call last):
    pyconvops.ShapeError: stride must be at least 1, got 0
    """

    __module__ = "pyconvops"
