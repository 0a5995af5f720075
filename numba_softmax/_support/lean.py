"""A short way through Numba's compiler, for code that is made of many small functions.

One kernel is 30 to 250 functions that are all inlined in the end, and most of Numba's compile time
is a fixed cost for each function, whatever its size. This file runs Numba's own front end, type
inference and lowering, so the language and the errors are Numba's. It saves time in four ways:

- Equal closures are compiled once for the whole process: see `closures.py`.
- A function is compiled once for `int64`, and not once for each integer constant that it is given.
- Only the passes that our code needs are run, and the typing of each call is remembered.
- A tuple is passed to an inlined function whole. Numba would pass each number in it separately.

None of Numba's functions is patched, so users' kernels and `njit` functions get the stock
compiler. numba-cuda has its own copy of Numba's compiler, so a `Backend` says which copy to
use: `_cuda/arch/ptx/lean.py` has the GPU's, and `_cpu/compiled/jit.py` the CPU's.

It starts at `Backend.translate`, which turns one function into LLVM's form. When type inference
meets a call of another of our functions, it asks that function's `_Callee`, which translates it in
turn. The backend then links all the `Translation`s that the first one reaches.
"""

import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from itertools import count
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir
from numba import types

from .closures import identity_of

Types = tuple[types.Type, ...]
# Emits one call's code, as in a Numba intrinsic: `generate(context, builder, signature, args)`.
Generator = Callable[[Any, ir.IRBuilder, Any, Sequence[ir.Value]], ir.Value]
Context = TypeVar("Context")
_numbers = count()  # They make names unique.


class Source(NamedTuple):
    """One of our functions, and how to compile it."""

    function: Any
    is_intrinsic: bool = False  # If so, `function` returns a signature and a `Generator`.
    is_inlined: bool = True
    contracts: bool = False  # Whether a product and a sum may be fused into an FMA. CPU only.


class Translation:
    """One function for one tuple of argument types, in LLVM's form.

    While the function is lowered, this object stands in for Numba's code library.
    """

    def __init__(self, backend: "Backend") -> None:
        self.name = f"function_{next(_numbers)}_"
        self.create_ir_module = backend.target.codegen()._create_empty_module
        self.callees: dict[Translation, None] = {}  # Dicts, as sets that keep their order.
        self.libraries: dict[Any, None] = {}  # Numba's, for built-in functions such as `max`.
        self.code: Any = None  # The module, in the form that the backend links.

    def add_ir_module(self, module: ir.Module) -> None:
        """Lowering calls this at its end. It does nothing, since `code_of` takes the module."""

    def add_linking_library(self, library: Any) -> None:
        self.libraries[library] = None

    def with_all_callees(self) -> list["Translation"]:
        """Return this function and all that it reaches, each once and in a repeatable order."""
        found = [self]
        for caller in found:  # The list grows as the loop goes.
            found += [callee for callee in caller.callees if callee not in found]
        return found


class Backend(ABC):
    """Translates our functions for one target. The caller must hold Numba's compiler lock.

    Args:
        numba: The parts of Numba's compiler that this file uses, by name.
        target: Numba's target context.
    """

    def __init__(self, numba: SimpleNamespace, target: Any) -> None:
        self.numba = numba
        self.stock_typing = target.typing_context
        self.typing = _with_methods_of(_Typing, target.typing_context, backend=self, signatures={})
        self.target = _with_methods_of(_Target, target)
        self.target.data_model_manager.register(_Callee, numba.OpaqueModel)
        self._interpreter = type("Interpreter", (_Interpreter, numba.Interpreter), {})
        self._lowering = type("Lowering", (_Lowering, numba.Lower), {"typing": self.typing})
        self._callees: dict[Hashable, _Callee] = {}

    @abstractmethod
    def source_of(self, value: object) -> Source | None:
        """Return the source of one of our functions or intrinsics, and None for anything else."""

    @abstractmethod
    def code_of(self, lowering: Any, source: Source, *, is_kernel: bool) -> Any:
        """Return a lowered function's module in the form that is kept until it is linked."""

    def callee_for(self, value: Any) -> Any:
        """Return the Numba type of one of our functions, and any other value as it is."""
        if not (source := self.source_of(value)):
            return value
        if "lean_callee" not in vars(value):  # Keep the answer, as the key is slow to build.
            key = identity_of(source.function, self.callee_for), source[1:]
            if key not in self._callees:
                self._callees[key] = _Callee(self, source)
            value.lean_callee = self._callees[key]
        return value.lean_callee

    def translate(
        self, source: Source, args: Types, *, is_kernel: bool = False
    ) -> tuple[Translation, Any, Generator]:
        """Return a function's translation, its signature, and the `Generator` of a call to it."""
        numba = self.numba
        function = self._to_ir(source.function, args)
        typemap, result, calltypes, _ = numba.type_inference_stage(
            self.typing, self.target, function, args, None
        )
        if isinstance(result, types.Optional):
            raise TypeError(f"{source.function.__name__} returns None in only some of its branches")
        function = numba.PreLowerStripPhis()._strip_phi_nodes(function)

        translation = Translation(self)
        description = numba.describe(
            function,
            typemap,
            result,
            calltypes,
            mangler=lambda *_, **__: translation.name,
            inline=False,
            noalias=False,
            abi_tags=(),
        )
        lowering = self._lowering(self.target, translation, description, function, metadata={})
        lowering.is_kernel = is_kernel
        with self.target.push_code_library(translation):
            lowering.lower()
        if not is_kernel:
            lowering.function.linkage = "linkonce_odr"
            if source.is_inlined:
                lowering.function.attributes.add("alwaysinline")
        translation.code = self.code_of(lowering, source, is_kernel=is_kernel)
        return translation, result(*args), _call_generator(translation, lowering.function)

    def _to_ir(self, function: FunctionType, args: Types) -> Any:
        """Return a function in Numba's IR, without the branches that its constants rule out."""
        numba = self.numba
        identity = numba.FunctionIdentity.from_function(function)
        result = self._interpreter(identity).interpret(numba.ByteCode(identity))
        has_branches = len(result.blocks) > 1
        if has_branches:
            result.blocks = numba.canonicalize_cfg(result.blocks)
            numba.dead_branch_prune(result, args)
        state = SimpleNamespace(func_ir=result, typemap=None, calltypes=None)
        numba.rewrite_registry.apply("before-inference", state)  # It finds constant indices.
        result = numba.reconstruct_ssa(result)
        result._definitions = numba.build_definitions(result.blocks)
        if has_branches:
            numba.dead_branch_prune(result, args)
        return result


class _Callee(types.Callable, types.Dummy):  # type: ignore[misc]
    """The Numba type of one of our functions, which stands in for Numba's dispatcher.

    It translates the function the first time that it is called with each tuple of argument types.
    """

    def __init__(self, backend: Backend, source: Source) -> None:
        super().__init__(f"{source.function.__name__} #{next(_numbers)}")
        self.backend = backend
        self.source = source
        parameters = list(inspect.signature(source.function).parameters.values())
        self.parameters = inspect.Signature(parameters[1:] if source.is_intrinsic else parameters)
        self.signatures: dict[Types, Any] = {}
        self.generators: dict[Types, Generator] = {}

    def get_call_type(self, context: Any, args: Types, kws: Any) -> Any:
        args = tuple(map(types.unliteral, args))  # So all integer constants share one translation.
        if not self.source.is_intrinsic:
            args = self.backend.numba.fold_arguments(
                self.parameters,
                args,
                {name: types.unliteral(each) for name, each in dict(kws).items()},
                normal_handler=lambda index, parameter, given: given,
                default_handler=lambda index, parameter, value: context.resolve_value_type(value),
                stararg_handler=lambda index, parameter, given: types.StarArgTuple(given),
            )
        if args not in self.signatures:
            if not self.source.is_intrinsic:
                _, signature, generate = self.backend.translate(self.source, args)
            elif typed := self.source.function(context, *args):
                signature, generate = typed
            else:
                return None  # Numba then reports the call and its line.
            self.signatures[args] = signature.replace(pysig=self.parameters)
            self.generators[signature.args] = generate
        return self.signatures[args]

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return list(self.signatures.values()), True

    def get_impl_key(self, signature: Any) -> Generator:
        return self.generators[signature.args]


def _call_generator(callee: Translation, function: ir.Function) -> Generator:
    """Return the `Generator` of a call to a translated function.

    As in Numba, the function stores its result through a pointer, and returns a status that is 0
    unless it has raised. The call checks the status only if the function can raise.
    """
    function_type = function.ftype
    ends = (block.terminator for block in function.blocks)
    statuses = [end.return_value for end in ends if isinstance(end, ir.Ret)]
    can_fail = any(getattr(status, "constant", None) != 0 for status in statuses)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        context.active_code_library.callees[callee] = None
        declared = builder.module.globals.get(callee.name) or ir.Function(
            builder.module, function_type, callee.name
        )
        with builder.goto_entry_block():
            result = builder.alloca(function_type.args[0].pointee)
        if values and isinstance(rest := signature.args[-1], types.StarArgUniTuple):
            # Numba packs `*args` as a struct, even where the type of the tuple is an LLVM array.
            items = [builder.extract_value(values[-1], i) for i in range(len(rest))]
            values = [*values[:-1], context.make_tuple(builder, rest, items)]
        # On the CPU, a pointer for an exception follows the result's. Pass on the caller's own.
        passed_on = builder.function.args[1 : len(function_type.args) - len(values)]
        status = builder.call(declared, [result, *passed_on, *values])
        if can_fail:
            with builder.if_then(builder.icmp_signed("!=", status, status.type(0)), likely=False):
                builder.ret(status)
        return context.get_returned_value(builder, signature.return_type, builder.load(result))

    return generate


def _with_methods_of(mixin: type, context: Context, **attributes: object) -> Context:
    """Return a copy of one of Numba's contexts, which shares its tables but overrides methods."""
    copied = copy(context)
    copied.__class__ = type(type(context).__name__, (mixin, type(context)), {})
    vars(copied).update(attributes)
    return copied


# Each class below is mixed into one of Numba's, from the backend's copy of the compiler.
# This base tells mypy that they have attributes which it cannot see.
_Mixin: Any = object


class _Typing(_Mixin):  # type: ignore[misc]
    """Numba's typing context, which here gives each of our functions its `_Callee` as its type."""

    def resolve_value_type(self, value: object) -> types.Type:
        callee = self.backend.callee_for(value)
        return callee if isinstance(callee, _Callee) else super().resolve_value_type(value)

    def resolve_function_type(self, function: Any, args: Types, kws: Any) -> Any:
        """Cache each call's signature. Numba would try every overload again for each `+`."""
        stock = self.backend.stock_typing
        if isinstance(function, str):
            # Such as "static_getitem". Its arguments include values, which may not be hashable.
            return stock.resolve_function_type(function, args, kws)
        key = function, tuple(args), tuple(dict(kws).items())
        if key not in self.signatures:
            if isinstance(function, _Callee):
                self.signatures[key] = function.get_call_type(self, args, kws)
            else:
                self.signatures[key] = stock.resolve_function_type(function, args, kws)
        return self.signatures[key]


class _Target(_Mixin):  # type: ignore[misc]
    """Numba's target context, which here can also generate a call to a `_Callee`."""

    def get_function(self, function: Any, signature: Any, *rest: Any, **keywords: Any) -> Any:
        if not isinstance(function, _Callee):
            return super().get_function(function, signature, *rest, **keywords)
        generate = function.get_impl_key(signature)
        return lambda builder, values, loc=None: generate(self, builder, signature, values)

    def get_constant_generic(self, builder: ir.IRBuilder, type: types.Type, value: Any) -> ir.Value:
        if isinstance(type, _Callee):
            return self.get_dummy_value()
        return super().get_constant_generic(builder, type, value)


class _Interpreter(_Mixin):  # type: ignore[misc]
    def post_process(self, peepholes: list[Any], function: Any) -> Any:
        """Leave out the slowest clean-up, which only a `with` statement needs."""
        needed = [each for each in peepholes if each.__name__ != "peep_hole_delete_with_exit"]
        return super().post_process(needed, function)


class _Lowering(_Mixin):  # type: ignore[misc]
    """Numba's lowering, without debug information, reference counts or `try` statements."""

    def setup_function(self, description: Any) -> None:
        """Declare the LLVM function, in which a whole tuple is a single parameter."""
        if self.is_kernel:  # The launcher passes the numbers of a tuple one by one.
            return super().setup_function(description)
        without_args = self.call_conv.get_function_type(description.restype, ())
        args = [*without_args.args, *map(self.context.get_value_type, description.argtypes)]
        function_type = ir.FunctionType(without_args.return_type, args)
        self.function = ir.Function(self.module, function_type, description.mangled_name)
        self.entry_block = self.function.append_basic_block("entry")
        self.builder = ir.IRBuilder(self.entry_block)
        self.call_helper = self.call_conv.init_call_helper(self.builder)
        return None

    def extract_function_arguments(self) -> Sequence[ir.Value]:
        if self.is_kernel:
            return super().extract_function_arguments()
        self.fnargs = self.function.args[len(self.function.args) - len(self.fndesc.argtypes) :]
        return self.fnargs

    def lower_block(self, block: Any) -> None:
        self._cur_ir_block = block
        try:
            for statement in block.body:
                self.loc = statement.loc
                self.lower_inst(statement)
        except Exception as error:
            error.add_note(f'While lowering File "{self.loc.filename}", line {self.loc.line}')
            raise

    def lower_binop(self, result: types.Type, expression: Any, op: Any) -> ir.Value:
        """Numba's version would type the operator again, without `_Typing`'s cache."""
        if op in (operator.pow, operator.ipow):  # Numba has special code for a constant exponent.
            return super().lower_binop(result, expression, op)
        typed = self.fndesc.calltypes[expression]
        values = tuple(map(self._cast_var, (expression.lhs, expression.rhs), typed.args))
        function = self.typing.resolve_value_type(op)
        signature = self.typing.resolve_function_type(function, typed.args, {})
        value = self.context.get_function(function, signature)(self.builder, values)
        return self.context.cast(self.builder, value, typed.return_type, result)

    def storevar(self, value: ir.Value, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def alloca(self, name: str, type: types.Type) -> ir.Value:
        value_type = self.context.get_value_type(type)
        with self.builder.goto_entry_block():
            variable = self.builder.alloca(value_type)
            self.builder.store(value_type(None), variable)
        return variable

    def emit_environment_object(self) -> None:
        """Only code that touches Python objects needs one."""

    def debug_print(self, message: str) -> None:
        pass
