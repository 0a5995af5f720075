"""Which options a call fuses into its operation. Their values come later, at launch."""

from functools import lru_cache
from typing import Any, NamedTuple

from .._options.table import Options, Role, acting_as, any_hides, is_per_element, option


class Fusion(NamedTuple):
    """The names of a call's options, and of the row outputs that it wants.

    Code is compiled for a `Fusion`, so calls that differ only in the options' values share it.
    """

    scalars: tuple[str, ...] = ()  # The options that were given as numbers.
    arrays: tuple[str, ...] = ()  # The options that were given as arrays.
    row_outputs: tuple[str, ...] = ()  # The row outputs that are wanted besides the result.
    flags: tuple[str, ...] = ()  # The options that have no value, such as "causal".

    @property
    def names(self) -> tuple[str, ...]:
        return self.scalars + self.arrays + self.flags

    def has(self, name: str) -> bool:
        option(name)  # Raises for a misspelt name, which must not pass for an option that is off.
        return name in self.names

    def among(self, *names: str) -> tuple[str, ...]:
        """Return those of `names` that the call has."""
        return tuple(filter(self.has, names))

    def acting_as(self, *roles: Role) -> tuple[str, ...]:
        """Return the call's options that have one of these roles in making logits."""
        return acting_as(self.names, *roles)

    def without(self, *names: str) -> "Fusion":
        scalars, arrays, flags = (
            tuple(name for name in kind if name not in names)
            for kind in (self.scalars, self.arrays, self.flags)
        )
        return Fusion(scalars, arrays, self.row_outputs, flags)

    @property
    def hides(self) -> bool:
        """Whether an option may hide a whole row, which must then give 0 and not NaN."""
        return any_hides(self.names)

    @property
    def causal(self) -> bool:
        """Whether each row has a valid length, past which its elements are hidden."""
        return "causal" in self.flags

    @property
    def batch_invariant(self) -> bool:
        """Whether a row's result must have the same bits in any batch, of any size."""
        return "batch_invariant" in self.flags

    @property
    def has_classes(self) -> bool:
        """Whether a row's elements are classes to pick from. `row.classes` is then their number."""
        return bool(self.among("targets", "probabilities", "uniform"))

    @property
    def row_fields(self) -> tuple[str, ...]:
        """The fields of the operation's `row`.

        The arrays come last and in their own order, which the mode "apply" of `modes.py` relies on.
        """
        names = [name for name in self.scalars + self.arrays if not is_per_element(name)]
        return ("classes", *names) if self.has_classes else tuple(names)


PLAIN = Fusion()  # A call with no options.


def split(
    options: Options, row_outputs: tuple[str, ...] = ()
) -> tuple[Fusion, list[Any], list[float]]:
    """Split a call's options into their names, the arrays' values and the scalars' values."""
    arrays: list[Any] = []
    scalars: list[float] = []
    kinds = []
    for name, value in options.items():
        is_scalar = type(value) is float
        if value is not True:  # A flag has no value to pass.
            (scalars if is_scalar else arrays).append(value)
        kinds.append((name, is_scalar))
    return _fusion(tuple(kinds), row_outputs), arrays, scalars


@lru_cache(1024)
def _fusion(kinds: tuple[tuple[str, bool], ...], row_outputs: tuple[str, ...]) -> Fusion:
    """`kinds` has each option's name, and whether it was given as a number."""
    flags = tuple(sorted(name for name, _ in kinds if option(name).shape == "flag"))
    scalars = tuple(name for name, is_scalar in kinds if is_scalar)
    arrays = tuple(name for name, is_scalar in kinds if not is_scalar and name not in flags)
    return Fusion(scalars, arrays, row_outputs, flags)
