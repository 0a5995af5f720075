"""`pytest` runs the quick tier, and `pytest -m exhaustive` the rest."""

import pytest


def exhaustive(*values, **options):
    """Return a case of `parametrize` that belongs to the second tier."""
    return pytest.param(*values, marks=pytest.mark.exhaustive, **options)


def case(*values, quick, **options):
    """Return a case of `parametrize` that belongs to the first tier only if it is `quick`."""
    return pytest.param(*values, **options) if quick else exhaustive(*values, **options)
