"""The plan that `explain` returns."""

from collections.abc import Sequence
from typing import Any

from .._plan.alternatives import alternatives
from .._plan.build import Launch
from .._problem.request import GivenPlan
from .._support.tables import as_html
from . import code
from .holders import holders
from .picture import picture
from .pieces import Piece
from .questions import Answer, Question


class ExplainedPlan(GivenPlan):
    """How a call would run. Its `repr` says why, and the same call takes it as `kernel`.

    `kernel`, `grid`, `block_size` and `shared_bytes` are of the launch that does the main work.
    Along the grid's second axis are the parts of a row. On the CPU the last three are None.

    >>> x = np.empty((2670, 50257), np.float32)
    >>> plan = ns.explain(x, gpu="H100")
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
        # A ragged call prepares for its last launch. Of two others, the first reads all the input.
        main = (launches[-1] if plan.kernel == "ragged" else launches[0]) if launches else None
        self._launch = main
        self.grid = main.grid if main else None
        self.block_size = main.block_size if main else None
        self.shared_bytes = main.shared_bytes if main else None

    @classmethod
    def of(cls, question: Question) -> "ExplainedPlan":
        """Return the plan of the call that has answered a question."""
        main = question.answered
        return cls(main, [step for step in question.steps if step is not main])

    def source(self) -> str:
        """Return the file with the Python kernel.

        >>> "def warp_kernel" in ns.explain(np.empty((99, 128)), gpu="T4").source()
        True
        """
        return code.Code(code.source_file(self._main("source").config).read_text())

    def ptx(self) -> str:
        """Return the kernel's PTX. This needs a CUDA extra, and no GPU.

        >>> ns.explain(np.empty((99, 128)), gpu="T4").ptx().count("shfl")  # doctest: +SKIP
        """
        return code.ptx(self._main("ptx").config)

    def registers(self) -> int:
        """Return the registers that a thread of the compiled kernel uses. It needs what `ptx` does.

        >>> ns.explain(np.empty((99, 128)), gpu="T4").registers()  # doctest: +SKIP
        """
        return code.registers(self._main("registers").config)

    def plot(self) -> Any:
        """Return a Matplotlib figure of where a row stays, and of who holds which elements.

        The first panel has the first few blocks. It marks what stays in registers, what stays in
        shared memory and what is read twice. The other two look closer, at the first block's warps
        and threads, and come from running the kernel's own indexing.

        >>> ns.explain(np.empty((99, 128)), gpu="T4").plot().savefig("plan.png")  # doctest: +SKIP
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

    def alternatives(self) -> list["ExplainedPlan"]:
        """Return the other sensible plans for this call, on the same GPU.

        There are none for the CPU, a ragged or batch-invariant call, or a host array that travels
        in several chunks.

        >>> plan = ns.explain(np.empty((99, 8192), np.float32), gpu="H100")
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
        """The choices that set it apart from its alternatives, in a few words."""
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
            words.append(f"{tiling.threads_across} across" + " flat" * (tiling.fold == "flat"))
            words += [f"{tiling.waves} waves"] * (tiling.waves > 1)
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
        return hash(self.reason)  # Each call that is given the plan hashes it.

    @property
    def _identity(self) -> object:
        plan = self._answer.plan
        return self.layout, plan.kernel, plan.reason, plan.launches, plan.params

    def _pieces(self) -> list[Piece]:
        """Return the compiled code that the whole call needs."""
        return [piece for step in (self._answer, *self._other_steps) for piece in step.pieces()]

    def _main(self, asked_for: str) -> Launch:
        if self._launch is None:
            advice = '. To plan for a GPU, pass explain one, as in gpu="H100"' * (
                self.kernel == "cpu"
            )
            raise ValueError(f"this plan has no {asked_for}: {self.reason}{advice}")
        return self._launch
