"""The derivatives of `softmax_top_k`, for fixed indices, by way of those of softmax.

Its values are the row's softmax at the picked indices or, renormalized, the softmax of the picked
logits alone. So each derivative is one of softmax's, with a gather before it or a scatter after.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from .._options.table import is_per_element
from .._support.dtypes import Array
from .calls import Arrays, Backend, Call, DType, unbroadcast
from .derivatives import Derivatives, Names
from .saved import Saved


@dataclass(frozen=True, eq=False, kw_only=True)
class PickDerivatives(Derivatives):
    softmax: Derivatives
    log_softmax: Derivatives

    def unneeded(self, call: Call, wanted: Collection[str]) -> set[str]:
        return self.softmax.unneeded(call, wanted) if call.has("renormalize") else {"result"}

    def tangents(
        self, backend: Backend, saved: Saved, tangents: Arrays, dtype: DType
    ) -> list[Array]:
        record, inner = self._as_softmax(backend, saved)
        if saved.call.has("renormalize"):
            picked = {name: _picked(backend, saved, name, each) for name, each in tangents.items()}
            picked.pop("sinks", None)
            return record.tangents(backend, inner, picked, dtype)
        (of_row,) = record.tangents(backend, inner, tangents, dtype)
        return [_picked(backend, saved, "x", of_row)]

    def gradients(
        self, backend: Backend, saved: Saved, upstreams: Arrays, wanted: Names, *, is_final: bool
    ) -> Arrays:
        record, inner = self._as_softmax(backend, saved)
        if not saved.call.has("renormalize"):
            of_row = {"upstream": _scattered(backend, saved, upstreams["upstream"])}
            return record.gradients(backend, inner, of_row, wanted, is_final=is_final)

        # A sink is never picked, so it has no effect on the renormalized values.
        moving = tuple(name for name in wanted if name != "sinks")
        gradients = record.gradients(backend, inner, upstreams, moving, is_final=is_final)
        for name in filter(_has_value_per_element, moving):
            of_row = _scattered(backend, saved, gradients[name])
            gradients[name] = unbroadcast(backend, of_row, *saved.types[name])
        return gradients

    def _as_softmax(self, backend: Backend, saved: Saved) -> tuple[Derivatives, Saved]:
        """Return the record and the forward pass of the softmax that the values come from."""
        top_k, types, arrays = saved
        record = self.log_softmax if top_k.has("log") else self.softmax
        call = _softmax_call(top_k)
        if not top_k.has("renormalize"):
            call = call._replace(row_outputs=record.row_outputs(call))
            outputs = backend.run(call, [arrays[name] for name in ("x", *call.array_names)])
            outputs_by_name = dict(zip(call.output_names, outputs, strict=False))
            return record, Saved(call, types, arrays | outputs_by_name)

        shape = arrays["result"].shape
        types = types | {
            name: (shape, types[name][1]) for name in filter(_has_value_per_element, types)
        }
        arrays = {name: _picked(backend, saved, name, each) for name, each in arrays.items()}
        return record, Saved(call, types, arrays)


@lru_cache(1024)
def _softmax_call(top_k: Call) -> Call:
    name = "log_softmax" if top_k.has("log") else "softmax"
    call = top_k.without("k", "log", "renormalize")._replace(name=name, row_outputs=())
    if not top_k.has("renormalize"):
        return call
    call = call.without("causal", "sinks", "where")  # The values show which picks were hidden.
    return call._replace(scalars=call.scalars + (("hides", True),) * top_k.hides)


def _has_value_per_element(name: str) -> bool:
    return name == "x" or is_per_element(name)


def _picked(backend: Backend, saved: Saved, name: str, array: Array) -> Array:
    """Return an operand's values at the picks, or as it is if it has one value for a row."""
    if not _has_value_per_element(name):
        return array
    (axis,) = saved.axes
    return backend.gather(array, saved.arrays["picked_indices"], axis, saved.types["x"][0][axis])


def _scattered(backend: Backend, saved: Saved, of_picks: Array) -> Array:
    (axis,) = saved.axes
    length = saved.types["x"][0][axis]
    return backend.scatter_add(of_picks, saved.arrays["picked_indices"], axis, length)
