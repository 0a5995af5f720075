"""Programs that users saved with `torch.export` still load, and give the same results."""

from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from .save import results_and_gradients  # noqa: E402

CALL = (
    "str name, int[] dims, ScalarType? dtype, str scalar_names, float[] scalars, "
    "str tensor_names, bool keepdim, str row_outputs, str reduction, str group"
)


@pytest.mark.exhaustive
@pytest.mark.parametrize("version", ["version_1"])
def test_results_and_gradients(version):
    folder = Path(__file__).with_name(version)
    saved_by, inputs, expected = torch.load(folder / "results.pt")
    if torch.__version__ < saved_by.partition("+")[0]:
        pytest.skip(f"PyTorch does not load what a later one saved, here {saved_by}")
    module = torch.export.load(folder / "program.pt2").module()
    found = results_and_gradients(module, inputs)
    torch.testing.assert_close(found, expected, equal_nan=True)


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
