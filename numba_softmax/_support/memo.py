"""Caches for a function that a program may call with more different arguments than fit."""

import random
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Bounded(dict[Any, Result]):
    """A dict that drops an entry at random when `put` finds it full.

    A cache that drops the least recently used one misses every time in a cycle that is one longer
    than it holds.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._keys: list[Any] = []
        self._random = random.Random(0)

    def put(self, key: Any, value: Result) -> None:
        is_new = key not in self
        self[key] = value
        if is_new and len(self._keys) < self._capacity:
            self._keys.append(key)
        elif is_new:
            slot = self._random.randrange(self._capacity)
            self.pop(self._keys[slot], None)
            self._keys[slot] = key

    def clear(self) -> None:
        super().clear()
        self._keys.clear()


class Memo(Bounded[Result]):
    """`memo[a, b]` is `function(a, b)`."""

    def __init__(self, function: Callable[..., Result], capacity: int) -> None:
        super().__init__(capacity)
        self._function = function

    def __missing__(self, key: tuple[Any, ...]) -> Result:
        self.put(key, value := self._function(*key))
        return value
