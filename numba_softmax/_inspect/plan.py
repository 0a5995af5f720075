"""The plan that `explain` returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._plan.alternatives import alternatives
from .._plan.build import Launch
from .._problem.request import GivenPlan
from .._support.tables import as_html
from . import code
from .holders import holders
from .picture import picture
from .pieces import Piece
from .questions import Answer, Question

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ExplainedPlan(GivenPlan):
    """How a call would run. You get one from `numba_softmax.explain`.

    It shows as a table in Jupyter, and prints as one line elsewhere. To run it, pass it as `kernel`
    to the call that it was made for.

    A call may have several launches. The attributes and methods describe the one that does the main
    work. A plan for the CPU has no launch, so its `source`, `ptx`, `registers` and `plot` raise a
    ValueError.

    Attributes
    ----------
    kernel : str
        A name from `numba_softmax.KERNELS`. Or "selection" for sampling and top-k in long rows,
        "ragged" for the `segment_` functions, or "cpu".
    reason : str
        How the work is divided, and why, in words.
    grid : tuple of two ints, or None on the CPU
        The number of blocks along each axis of the grid. If several blocks share a row, they lie
        along the second axis.
    block_size : int, or None on the CPU
        The number of threads in a block.
    shared_bytes : int, or None on the CPU
        The bytes of shared memory that each block gets.

    Examples
    --------
    >>> plan = ns.explain(ns.placeholder((2670, 50257)), gpu="H100")
    >>> plan.kernel, plan.grid, plan.block_size
    ('cluster', (2670, 16), 128)
    """

    def __init__(self, answer: Answer, other_steps: Sequence[Answer] = ()) -> None:
        self._answer = answer
        self._other_steps = other_steps
        plan = answer.plan
        self.layout = answer.layout
        self.choice = answer.choice
        self.kernel = plan.kernel
        self.reason = plan.reason
        launches = plan.launches
        # A ragged call does its main work in its last launch, and any earlier ones only prepare.
        # In any other call with two launches, the main one is the first, which reads all the input.
        main = (launches[-1] if plan.kernel == "ragged" else launches[0]) if launches else None
        self._launch = main
        self.grid = main.grid if main else None
        self.block_size = main.block_size if main else None
        self.shared_bytes = main.shared_bytes if main else None

    @classmethod
    def of(cls, question: Question) -> ExplainedPlan:
        """Return the plan from a `Question` that has been passed to a function as its `kernel`."""
        main = question.answered
        return cls(main, [step for step in question.steps if step is not main])

    def source(self) -> str:
        """Return the text of the Python file that holds the kernel.

        >>> plan = ns.explain(ns.placeholder((99, 128)), gpu="T4")
        >>> "def warp_kernel" in plan.source()
        True
        """
        return code.Code(code.source_file(self._main("source").config).read_text())

    def ptx(self) -> str:
        """Compile the kernel, and return its PTX as text.

        This needs a CUDA extra, such as `numba_softmax[cu13]`, but no GPU.

        >>> plan = ns.explain(ns.placeholder((99, 128)), gpu="T4")
        >>> print(plan.ptx())  # doctest: +SKIP
        """
        return code.ptx(self._main("ptx").config)

    def registers(self) -> int:
        """Compile the kernel, and return how many registers each of its threads uses.

        This needs a CUDA extra, but no GPU.

        >>> plan = ns.explain(ns.placeholder((99, 128)), gpu="T4")
        >>> plan.registers()  # doctest: +SKIP
        """
        return code.registers(self._main("registers").config)

    def plot(self) -> Figure:
        """Return a Matplotlib figure that shows how the rows are divided among the threads.

        The top panel shows the rows of the first few blocks. Its colours say what stays in
        registers, what stays in shared memory and what is read twice. The other two panels zoom in
        on the first block, to show which warp and which thread holds each element. They come from
        running the kernel's own indexing.

        Which parts of a row a selection reads again depends on the logits, so those that are drawn
        are examples. A ragged plan has no plot, and raises a ValueError.

        >>> plan = ns.explain(ns.placeholder((99, 128)), gpu="T4")
        >>> plan.plot().savefig("plan.png")  # doctest: +SKIP
        """
        launch, params = self._main("plot"), self._answer.plan.params
        assert params is not None
        if self.kernel == "ragged":
            raise ValueError("a ragged plan has no plot, since the offsets decide who holds what")
        layout, gpu = self._answer.launched, self._answer.gpu
        threads = holders(launch, params, layout.misalignments)
        if not threads.size:
            raise ValueError("this plan has no plot, since its first block loads nothing")
        heading = f"{layout.operation}" + (f" on the {gpu.name}" if gpu else "")
        heading += f': the "{self.kernel}" kernel, in {code.source_name(launch.config)}'
        return picture(
            launch,
            params,
            threads,
            heading=heading,
            reason=self.reason,
            rows=layout.rows,
            is_columns=layout.is_columns,
        )

    def alternatives(self) -> list[ExplainedPlan]:
        """Return a list of the other sensible plans for this call, on the same GPU.

        These are the plans that `numba_softmax.bench.tune` times. The list is empty for the CPU,
        for a ragged or batch-invariant call, and for a host array that goes to the GPU in several
        chunks.

        >>> plan = ns.explain(ns.placeholder((99, 8192)), gpu="H100")
        >>> "online" in {each.kernel for each in plan.alternatives()}
        True
        """
        answer = self._answer
        plans = alternatives(answer.launched, answer.gpu) if answer.gpu else []
        answers = (answer._replace(plan=each, choice=each.tiling) for each in plans)
        others = (ExplainedPlan(each, self._other_steps) for each in answers)
        return [each for each in others if each != self]

    @property
    def summary(self) -> str:
        """A short label that tells this plan from its alternatives, as in `bench.tune`'s table."""
        if not (launch := self._launch):
            return self.kernel
        config = launch.config
        if self.kernel == "selection":
            *first, last = self._answer.plan.launches
            return (
                f"selection, {'two launches' if first else 'one launch'}, {last.block_size} threads"
            )
        words = [self.kernel, config.storage.replace("_", " ")]
        if config.scope == "warp":
            words.append(f"{config.lanes_per_row} of 32 lanes")
        elif config.scope != "block":
            sync = {"cluster": "clustered", "grid": "synced"}[config.scope]
            words.append(
                f"{launch.grid[1]} {sync if config.which_launch == 'only' else 'loose'} parts"
            )
        if (tiling := self._answer.plan.tiling) and tiling.threads_across:
            words.append(
                f"{tiling.threads_across} across" + (" flat" if tiling.fold == "flat" else "")
            )
            if tiling.waves > 1:
                words.append(f"{tiling.waves} waves")
        words += [f"{launch.block_size} threads", f"{config.vectors} x {config.vector_size}"]
        return ", ".join([*words, f"{launch.shared_bytes / 1024:.0f} KiB"])

    def __repr__(self) -> str:
        return repr(self._answer.plan)

    def _repr_html_(self) -> str:
        lines = [("kernel", self.kernel), ("why", self.reason)]
        if launch := self._launch:
            lines += [
                ("source", code.source_name(launch.config)),
                ("grid", "{} x {} blocks".format(*launch.grid)),
                ("block", f"{launch.block_size} threads"),
                ("shared memory", f"{launch.shared_bytes} bytes"),
                ("launches", str(len(self._answer.plan.launches))),
            ]
        gpu = self._answer.gpu
        return as_html(f"{self.layout.operation}" + (f" on the {gpu.name}" if gpu else ""), lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExplainedPlan) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self.reason)  # Kept cheap, since every call with this plan hashes it.

    @property
    def _identity(self) -> object:
        plan = self._answer.plan
        return self.layout, plan.kernel, plan.reason, plan.launches, plan.params

    def _pieces(self) -> list[Piece]:
        """Return the compiled code that the whole call needs."""
        return [piece for step in (self._answer, *self._other_steps) for piece in step.pieces()]

    def _main(self, asked_for: str) -> Launch:
        """Return the main launch. If there is none, the error names what was `asked_for`."""
        if self._launch is None:
            advice = ""
            if self.kernel == "cpu":
                advice = '. To plan for a GPU, pass explain one, as in gpu="H100"'
            raise ValueError(f"this plan has no {asked_for}: {self.reason}{advice}")
        return self._launch
