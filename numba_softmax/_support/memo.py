"""A cache for a function that a program may call with more different arguments than fit."""

import random
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Memo(dict[tuple[Any, ...], Result]):
    """`memo[a, b]` is `function(a, b)`.

    When it is full it drops an entry at random. A cache that drops the least recently used one
    misses every time in a cycle that is one longer than it holds.
    """

    def __init__(self, function: Callable[..., Result], capacity: int) -> None:
        self._function = function
        self._capacity = capacity
        self._keys: list[tuple[Any, ...]] = []
        self._random = random.Random(0)

    def __missing__(self, key: tuple[Any, ...]) -> Result:
        value = self[key] = self._function(*key)
        if len(self._keys) < self._capacity:
            self._keys.append(key)
        else:
            slot = self._random.randrange(self._capacity)
            self.pop(self._keys[slot], None)
            self._keys[slot] = key
        return value
