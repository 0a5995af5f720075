"""Which options a call fuses into its operation. Their values come later, at launch."""

from functools import lru_cache
from typing import Any, NamedTuple

from .._options.table import Options, acting_as, any_hides, is_per_element, option


class Fusion(NamedTuple):
    scalars: tuple[str, ...] = ()  # The options that were given as numbers,
    arrays: tuple[str, ...] = ()  # and as arrays that broadcast to the input.
    row_outputs: tuple[str, ...] = ()  # Those that are wanted besides the result.
    flags: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.scalars + self.arrays + self.flags

    def has(self, name: str) -> bool:
        option(name)  # A misspelt name must not pass for an option that is off.
        return name in self.names

    def among(self, *names: str) -> tuple[str, ...]:
        """Return those of `names` that the call has."""
        return tuple(filter(self.has, names))

    def acting_as(self, *parts: str) -> tuple[str, ...]:
        return acting_as(self.names, *parts)

    def without(self, *names: str) -> "Fusion":
        scalars, arrays, flags = (
            tuple(name for name in kind if name not in names)
            for kind in (self.scalars, self.arrays, self.flags)
        )
        return Fusion(scalars, arrays, self.row_outputs, flags)

    @property
    def hides(self) -> bool:
        return any_hides(self.names)

    @property
    def causal(self) -> bool:
        """Whether each row has a valid length, past which it is hidden."""
        return "causal" in self.flags

    @property
    def batch_invariant(self) -> bool:
        """Whether a row's bits must not depend on the other rows."""
        return "batch_invariant" in self.flags

    @property
    def has_classes(self) -> bool:
        """Whether `row.classes` gives the row's length."""
        return bool(self.among("targets", "probabilities", "uniform"))

    @property
    def row_fields(self) -> tuple[str, ...]:
        """Those of an operation's `row`. `modes.py` relies on the arrays being last, in order."""
        names = [name for name in self.scalars + self.arrays if not is_per_element(name)]
        return ("classes",) * self.has_classes + tuple(names)


PLAIN = Fusion()


def split(
    options: Options, row_outputs: tuple[str, ...] = ()
) -> tuple[Fusion, list[Any], list[float]]:
    """Return the options' names, their arrays and their scalars."""
    arrays: list[Any] = []
    scalars: list[float] = []
    kinds = []
    for name, value in options.items():
        is_scalar = type(value) is float
        if value is not True:
            (scalars if is_scalar else arrays).append(value)
        kinds.append((name, is_scalar))
    return _fusion(tuple(kinds), row_outputs), arrays, scalars


@lru_cache(1024)
def _fusion(kinds: tuple[tuple[str, bool], ...], row_outputs: tuple[str, ...]) -> Fusion:
    flags = tuple(sorted(name for name, _ in kinds if option(name).shape == "flag"))
    scalars = tuple(name for name, is_scalar in kinds if is_scalar)
    arrays = tuple(name for name, is_scalar in kinds if not is_scalar and name not in flags)
    return Fusion(scalars, arrays, row_outputs, flags)
