"""`pytest` runs the quick tier, and `pytest -m exhaustive` the rest."""

import zlib

import pytest

from .targets import KERNEL_TARGETS

QUICK_KERNELS = 2  # How many of the seven kernel targets run a case in the quick tier.
# In these files nearly every case makes the CPU path compile, so in the quick tier it runs only
# one case in this many. It runs none of the hard selections there, which each compile for long.
CPU_RUNS_ONE_CASE_IN = {
    "test_options.py": 4,
    "test_cross_entropy.py": 3,
    "test_divergences.py": 3,
    "test_log_prob.py": 3,
}


def exhaustive(*values, **options):
    """Return a case of `parametrize` that belongs to the second tier."""
    return pytest.param(*values, marks=pytest.mark.exhaustive, **options)


def case(*values, quick, **options):
    """Return a case of `parametrize` that belongs to the first tier only if it is `quick`."""
    return pytest.param(*values, **options) if quick else exhaustive(*values, **options)


def waits_for_its_turn(item):
    """Whether a test that takes `target` runs this case on this target only in the second tier.

    A checksum of the case's own name decides, so adding or selecting other tests moves nothing.
    """
    target = item.callspec.params.get("target") if hasattr(item, "callspec") else None
    if target is None:
        return False
    parameters = item.callspec.id.split("-")
    parameters.remove(target.name)
    checksum = zlib.crc32(repr((item.originalname, parameters)).encode())
    if target in KERNEL_TARGETS:
        return (KERNEL_TARGETS.index(target) + checksum) % len(KERNEL_TARGETS) >= QUICK_KERNELS
    if item.path.name == "test_hard_selections.py":
        return True
    return checksum % CPU_RUNS_ONE_CASE_IN.get(item.path.name, 1) != 0
