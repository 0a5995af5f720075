"""Which options a call fuses into its operation. Their values come later, at launch."""

from typing import NamedTuple

FLAGS = ("causal", "batch_invariant")  # The options that have no value to launch with.


class Fusion(NamedTuple):
    scalars: tuple[str, ...] = ()  # The options that were given as numbers,
    arrays: tuple[str, ...] = ()  # and as arrays that broadcast to the input.
    row_outputs: tuple[str, ...] = ()  # Those that are wanted besides the result.
    causal: bool = False  # Whether each row has a valid length, past which it is hidden.
    hides: bool = False  # Whether one of the options can hide a whole row.
    batch_invariant: bool = False  # Whether a row's bits must not depend on the other rows.

    def has(self, name: str) -> bool:
        return name in self.scalars or name in self.arrays or name in self.row_outputs

    @property
    def flags(self) -> tuple[str, ...]:
        """Those of the `FLAGS` that are set."""
        return tuple(name for name in FLAGS if getattr(self, name))

    @property
    def has_classes(self) -> bool:
        """Whether `row.classes` gives the row's length."""
        return bool(self.among("targets", "probabilities", "uniform"))

    def without(self, name: str) -> "Fusion":
        scalars = tuple(each for each in self.scalars if each != name)
        arrays = tuple(each for each in self.arrays if each != name)
        return self._replace(scalars=scalars, arrays=arrays)

    def among(self, *names: str) -> tuple[str, ...]:
        """Return those of `names` that the call has."""
        return tuple(filter(self.has, names))


PLAIN = Fusion()
