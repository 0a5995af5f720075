"""Programs that users saved with `torch.export` still load, and give the same results."""

from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from .save import results_and_gradients  # noqa: E402

CALL = (
    "str name, int[] dims, ScalarType? dtype, str scalar_names, float[] scalars, "
    "str tensor_names, bool keepdim, str row_outputs, str reduction, str group"
)


def load(version, program, results):
    """Return a saved program, its inputs, and what it gave when it was saved."""
    folder = Path(__file__).with_name(version)
    saved_by, inputs, expected = torch.load(folder / results)
    if torch.__version__ < saved_by.partition("+")[0]:
        pytest.skip(f"PyTorch does not load what a later one saved, here {saved_by}")
    return torch.export.load(folder / program).module(), inputs, expected


@pytest.mark.exhaustive
@pytest.mark.parametrize("version", ["version_1", "version_2"])
def test_results_and_gradients(version):
    module, inputs, expected = load(version, "program.pt2", "results.pt")
    found = results_and_gradients(module, inputs)
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.exhaustive
def test_a_program_that_holds_its_backward_pass():
    module, inputs, expected = load("version_2", "step.pt2", "step_results.pt")
    operators = {str(node.target) for node in module.graph.nodes}
    # The fourth operator, `refuse`, stops the tracing, and so is in no program.
    for name in ("call", "linear", "linear_backward"):
        assert f"numba_softmax.{name}.default" in operators
    torch.testing.assert_close(module(*inputs), expected)


def test_the_schemas_that_saved_programs_hold():
    layer = "Tensor input, Tensor weight, Tensor? bias, Tensor[] options, bool[] wanted"
    schemas = {
        "call": f"(Tensor[] tensors, {CALL}) -> Tensor[]",
        "linear": f"({layer}, {CALL}) -> Tensor[]",
        "linear_backward": f"({layer}, Tensor rows, Tensor[] upstreams, {CALL}) -> Tensor[]",
        "refuse": "(Tensor x) -> Tensor",
    }
    for name, schema in schemas.items():
        operator = getattr(torch.ops.numba_softmax, name).default
        assert str(operator._schema) == f"numba_softmax::{name}{schema}"
