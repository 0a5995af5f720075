"""Caches of a fixed size, which stay useful when a program has more keys than they can hold."""

import random
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Bounded(dict[Any, Result]):
    """A dict that drops an entry at random when `put` finds it full.

    Dropping the least recently used entry would be worse. A program that cycles through one more
    key than the cache holds would then miss every time.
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
            index = self._random.randrange(self._capacity)
            self.pop(self._keys[index], None)
            self._keys[index] = key

    def clear(self) -> None:
        super().clear()
        self._keys.clear()


class Memo(Bounded[Result]):
    """`memo[a, b]` gives `function(a, b)`, and calls the function only if that is not cached."""

    def __init__(self, function: Callable[..., Result], capacity: int) -> None:
        super().__init__(capacity)
        self._function = function

    def __missing__(self, key: tuple[Any, ...]) -> Result:
        self.put(key, value := self._function(*key))
        return value
