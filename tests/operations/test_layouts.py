"""Arrays as users hold them give what clean ones give."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ..reference import BACKWARD, FLOATS, FORWARD, logits, operands
from ..tiers import exhaustive


def misaligned(array, skip):
    """Return a copy that starts `skip` elements past a multiple of 16 bytes."""
    memory = np.zeros(array.size + 32, array.dtype)
    start = -memory.ctypes.data % 16 // array.itemsize + skip
    memory[start : start + array.size] = array.ravel()
    return memory[start : start + array.size].reshape(array.shape)


VIEWS = {
    "fortran": lambda x: np.asfortranarray(x),
    "last step of each sequence": lambda x: x[:, -1, :],
    "rows cut short": lambda x: x[0, :, :37],
    "every other": lambda x: x[0, :, ::2],
    "reversed": lambda x: x[::-1, 0, ::-1],
    "broadcast rows": lambda x: np.broadcast_to(x[0, 0], (3, 48)),
    "broadcast along the axis": lambda x: np.broadcast_to(x[0, :, :1], (3, 40)),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("function", ["softmax", "logsumexp"])
def test_views(target, function, view):
    target.check(function, view(logits((2, 3, 48))))


@pytest.mark.parametrize("axis", [0, 1, (0, 1), (1, 2), (2, 0), None, ()])
@pytest.mark.parametrize("function", ["softmax", "logsumexp"])
def test_axes(target, function, axis):
    target.check(function, logits((2, 2, 4) if axis != () else (3,)), axis=axis)


def test_keepdims(target):
    assert target.check("logsumexp", logits((2, 3, 2)), axis=(0, 2), keepdims=True).shape == (
        1,
        3,
        1,
    )


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_each_operand_misaligned_in_its_own_way(target, dtype):
    dy, y = operands("softmax_backward", (2, 251), dtype)
    target.check("softmax_backward", misaligned(dy, 1), misaligned(y, 2), out=misaligned(y, 3))


def test_a_misaligned_row_of_zeros(target):
    x = misaligned(np.zeros(2051 if target.serves(2051) else 1001, np.float32), 1)
    np.testing.assert_allclose(target.call("softmax", x), 1 / x.size, rtol=2e-5)


def test_gaps_in_out_are_untouched(target):
    buffer = np.full((2, 6), 7, np.float32)
    target.call("softmax", np.tile(np.arange(3, dtype=np.float32), (2, 1)), out=buffer[:, ::2])
    np.testing.assert_allclose(
        buffer, [[0.09003057, 7, 0.24472847, 7, 0.66524096, 7]] * 2, rtol=2e-5
    )


@pytest.mark.parametrize("function", ["softmax", "log_softmax", *BACKWARD])
def test_out_may_be_an_input(target, function):
    inputs = operands(function, (2, 203))
    assert target.check(function, *inputs, out=inputs[-1]) is inputs[-1]


def test_the_same_call_gives_the_same_bits(target):
    x = logits((2, 777))
    assert target.call("softmax", x).tobytes() == target.call("softmax", x).tobytes()


@st.composite
def views(draw, shape):
    """Draw a function that lays an array of `shape` out in some other way."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]
    spare, skip = [draw(st.integers(0, 1)) for _ in shape], draw(st.integers(0, 3))

    def lay_out(array):
        sizes = [
            size * abs(step) + more for size, step, more in zip(shape, steps, spare, strict=True)
        ]
        memory = misaligned(np.zeros([sizes[axis] for axis in order], array.dtype), skip)
        view = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
        view = view[tuple(slice(size) for size in shape)]
        view[...] = array
        return view

    return lay_out


@pytest.mark.parametrize("examples", [12, exhaustive(40)])
def test_any_shape_axes_and_layout(target, examples):
    settings(max_examples=examples)(given(data=st.data())(check_a_random_call))(target)


def check_a_random_call(target, data):
    sizes = data.draw(st.lists(st.integers(1, 3), max_size=2))
    shape = tuple(data.draw(st.permutations([*sizes, data.draw(st.integers(1, 70))])))
    axis = tuple(
        data.draw(st.sets(st.integers(0, len(shape) - 1), max_size=2)) | {int(np.argmax(shape))}
    )
    function = data.draw(st.sampled_from(FORWARD + BACKWARD))
    inputs = [data.draw(views(shape))(a) for a in operands(function, shape, axis=axis)]
    gives_out = function != "logsumexp" and data.draw(st.booleans())
    out = data.draw(views(shape))(inputs[0]) if gives_out else None
    target.check(function, *inputs, axis=axis, out=out)
