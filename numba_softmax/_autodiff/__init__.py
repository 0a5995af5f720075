"""Derivatives and batching, written once for PyTorch and JAX. Only those two adapters use it.

A first gradient normally comes from a backward kernel. Every other derivative, such as a second
gradient or a forward-mode tangent, is *composed* from PyTorch's or JAX's own operations, so that
the library can differentiate it again.

| File | Job |
|---|---|
| `calls.py` | `Call`, which describes a call without its arrays, and what a library must provide. |
| `records.py` | One record for each operation that has derivatives. Start here. |
| `derivatives.py` | The class of those records. It chooses between a kernel and a composed rule. |
| `saved.py` | What a forward pass keeps for its derivatives. |
| `composed/` | The composed rules. |
| `picks.py` | The derivatives of `softmax_top_k`. |
| `batching.py` | `vmap`. |

An *upstream* gradient is the gradient in one of a call's outputs, which reverse mode starts from.
A *tangent* is the change in an operand or an output, which forward mode carries along.
"""
