"""Which options a call folds into its operation. Their values come later, at launch."""

from typing import NamedTuple

HIDING = ("bias", "where", "mask", "causal", "sinks")  # With these, a row may be all hidden.
ENTRIES = ("bias", "where", "mask", "b", "weight", "previous", "logits")  # Vary along a row.
EXACT = ("targets", "ignore_index")  # Whole numbers, which travel as float64.


class Fusion(NamedTuple):
    """A kernel's operands are the inputs, the result, `arrays`, `reports`, and then `causal`'s."""

    scalars: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()  # Each broadcasts to the input.
    reports: tuple[str, ...] = ()  # Further results, with one value for each row.
    causal: bool = False  # An operand with no memory: a row's address is how many keys it sees.

    @property
    def operands(self) -> tuple[str, ...]:
        """The names of those after the result."""
        return (*self.arrays, *self.reports, *["causal"] * self.causal)

    @property
    def row_fields(self) -> tuple[str, ...]:
        """The options with one value for a whole row. Those with targets also need `classes`."""
        names = [name for name in self.scalars + self.arrays if name not in ENTRIES]
        return (*names, *["classes"] * self.has("targets"))

    @property
    def hides(self) -> bool:
        return any(map(self.has, HIDING))

    def has(self, name: str) -> bool:
        return name in self.scalars or name in self.operands

    def among(self, *names: str) -> tuple[str, ...]:
        return tuple(filter(self.has, names))


PLAIN = Fusion()
