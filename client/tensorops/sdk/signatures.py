"""How type checkers see the clients' methods.

A result's type depends on the input (NumPy or torch, dense or ragged) and on the client (a value
or a coroutine). The decorators say that once, so `methods.py` need not repeat it per op.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    overload,
)

from tensorops.data.dtypes import Array
from tensorops.ops import Step, Unique, Unstack
from tensorops.ops.hashing import Scheme
from tensorops.ops.steps import STEPS
from tensorops.sdk.inputs import TorchLike
from tensorops.sdk.ragged import Ragged
from tensorops.sdk.results import UniqueResult

if TYPE_CHECKING:
    from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")
# The results for a NumPy input, a torch input, and a Ragged of either.
A_co = TypeVar("A_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)
RA_co = TypeVar("RA_co", covariant=True)
RT_co = TypeVar("RT_co", covariant=True)
OfBlocking = TypeVar("OfBlocking")
OfAwaiting = TypeVar("OfAwaiting")

Later: TypeAlias = Coroutine[Any, Any, R]
Definition: TypeAlias = Callable[Concatenate[Any, Any, P], Any]


class _HasArray(Protocol):
    def __array__(self, *args: Any, **kwargs: Any) -> Any: ...


Dense: TypeAlias = _HasArray | list[Any] | tuple[Any, ...] | range


class Blocking:
    """Marks a client whose methods return their result."""


class Awaiting:
    """Marks a client whose methods are awaited."""


class Method(Generic[OfBlocking, OfAwaiting]):
    if TYPE_CHECKING:

        @overload
        def __get__(self, client: Blocking, owner: Any) -> OfBlocking: ...
        @overload
        def __get__(self, client: Awaiting, owner: Any) -> OfAwaiting: ...
        @overload
        def __get__(self, client: None, owner: Any) -> Callable[..., Any]: ...
        def __get__(self, client: Any, owner: Any) -> Any: ...


def calling_its_step(declaration: Definition[P]) -> Method[Any, Any]:
    """The method that passes the arguments it is given to the step of the same name."""
    kind, (_, _, *names) = STEPS[declaration.__name__], inspect.signature(declaration).parameters

    @wraps(declaration)
    def method(client: Any, x: Any, /, *args: Any, **params: Any) -> Any:
        if args:
            declaration(client, x, *args, **params)  # Has Python refuse too many, or one twice.
            for position, value in enumerate(args):  # torch 2.6 cannot trace a zip with `strict`.
                params[names[position]] = value
        return client._call(kind, x, params)

    return method  # type: ignore[return-value]


class OnDense(Protocol[P, A_co, T_co]):
    @overload
    def __call__(
        self, x: TorchLike | Sequence[TorchLike | None], /, *args: P.args, **kwargs: P.kwargs
    ) -> T_co: ...
    @overload
    def __call__(
        self, x: _HasArray | Sequence[Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> A_co: ...


class OnAny(Protocol[P, A_co, T_co, RA_co, RT_co]):
    @overload
    def __call__(self, x: TorchLike, /, *args: P.args, **kwargs: P.kwargs) -> T_co: ...
    @overload
    def __call__(self, x: Ragged[TorchLike], /, *args: P.args, **kwargs: P.kwargs) -> RT_co: ...
    @overload
    def __call__(self, x: Ragged[object], /, *args: P.args, **kwargs: P.kwargs) -> RA_co: ...
    @overload
    def __call__(self, x: Dense, /, *args: P.args, **kwargs: P.kwargs) -> A_co: ...


def dense_tensor(
    method: Definition[P],
) -> Method[OnDense[P, Array, Tensor], OnDense[P, Later[Array], Later[Tensor]]]:
    return calling_its_step(method)


def dense_list(
    method: Definition[P],
) -> Method[
    OnDense[P, list[Array], list[Tensor]], OnDense[P, Later[list[Array]], Later[list[Tensor]]]
]:
    return calling_its_step(method)


def any_tensor(
    method: Definition[P],
) -> Method[
    OnAny[P, Array, Tensor, Ragged[Array], Ragged[Tensor]],
    OnAny[P, Later[Array], Later[Tensor], Later[Ragged[Array]], Later[Ragged[Tensor]]],
]:
    return calling_its_step(method)


# Those of the first four where a flag changes the result.
FA_co = TypeVar("FA_co", covariant=True)
FT_co = TypeVar("FT_co", covariant=True)
FRA_co = TypeVar("FRA_co", covariant=True)
# Those of unique with `of_sequences`.
SA_co = TypeVar("SA_co", covariant=True)
ST_co = TypeVar("ST_co", covariant=True)


class FoundSequences(Protocol[A_co]):
    """A `UniqueResult` of the sequences of a `Ragged` of one level."""

    @property
    def values(self) -> Ragged[A_co]: ...
    @property
    def inverse(self) -> A_co: ...
    @property
    def counts(self) -> A_co: ...
    @property
    def indices(self) -> A_co: ...
    def __iter__(self) -> Iterator[Ragged[A_co] | A_co]: ...


class UniqueCall(Protocol[P, A_co, T_co, RA_co, RT_co, FA_co, FT_co, SA_co, ST_co]):
    @overload
    def __call__(
        self, x: TorchLike | Ragged[TorchLike], /, *, of_sequences: Literal[True], **params: object
    ) -> ST_co: ...
    @overload
    def __call__(
        self, x: Dense | Ragged[object], /, *, of_sequences: Literal[True], **params: object
    ) -> SA_co: ...
    @overload
    def __call__(
        self, x: Ragged[TorchLike], /, *, per_sequence: Literal[True], **params: Any
    ) -> FT_co: ...
    @overload
    def __call__(
        self, x: Ragged[object], /, *, per_sequence: Literal[True], **params: Any
    ) -> FA_co: ...
    @overload
    def __call__(self, x: TorchLike, /, *args: P.args, **kwargs: P.kwargs) -> T_co: ...
    @overload
    def __call__(self, x: Ragged[TorchLike], /, *args: P.args, **kwargs: P.kwargs) -> RT_co: ...
    @overload
    def __call__(self, x: Ragged[object], /, *args: P.args, **kwargs: P.kwargs) -> RA_co: ...
    @overload
    def __call__(self, x: Dense, /, *args: P.args, **kwargs: P.kwargs) -> A_co: ...


Found: TypeAlias = UniqueResult[R, R]
FoundInRagged: TypeAlias = UniqueResult[R, Ragged[R]]


def unique_result(
    method: Definition[P],
) -> Method[
    UniqueCall[
        P,
        Found[Array],
        Found[Tensor],
        FoundInRagged[Array],
        FoundInRagged[Tensor],
        Found[Ragged[Array]],
        Found[Ragged[Tensor]],
        FoundSequences[Array],
        FoundSequences[Tensor],
    ],
    UniqueCall[
        P,
        Later[Found[Array]],
        Later[Found[Tensor]],
        Later[FoundInRagged[Array]],
        Later[FoundInRagged[Tensor]],
        Later[Found[Ragged[Array]]],
        Later[Found[Ragged[Tensor]]],
        Later[FoundSequences[Array]],
        Later[FoundSequences[Tensor]],
    ],
]:
    return calling_its_step(method)


class BucketCall(Protocol[P, A_co, T_co, RA_co, RT_co, FA_co, FRA_co]):
    @overload
    def __call__(
        self,
        x: Ragged[object],
        /,
        mod_by: int,
        *,
        scheme: Scheme,
        return_signs: Literal[True],
        mask: bool = ...,
        mask_value: int | str | None = ...,
    ) -> FRA_co: ...
    @overload
    def __call__(
        self,
        x: Dense,
        /,
        mod_by: int,
        *,
        scheme: Scheme,
        return_signs: Literal[True],
        mask: bool = ...,
        mask_value: int | str | None = ...,
    ) -> FA_co: ...
    @overload
    def __call__(self, x: TorchLike, /, *args: P.args, **kwargs: P.kwargs) -> T_co: ...
    @overload
    def __call__(self, x: Ragged[TorchLike], /, *args: P.args, **kwargs: P.kwargs) -> RT_co: ...
    @overload
    def __call__(self, x: Ragged[object], /, *args: P.args, **kwargs: P.kwargs) -> RA_co: ...
    @overload
    def __call__(self, x: Dense, /, *args: P.args, **kwargs: P.kwargs) -> A_co: ...


Pair: TypeAlias = tuple[R, R]


def buckets(
    method: Definition[P],
) -> Method[
    BucketCall[P, Array, Tensor, Ragged[Array], Ragged[Tensor], Pair[Array], Pair[Ragged[Array]]],
    BucketCall[
        P,
        Later[Array],
        Later[Tensor],
        Later[Ragged[Array]],
        Later[Ragged[Tensor]],
        Later[Pair[Array]],
        Later[Pair[Ragged[Array]]],
    ],
]:
    return calling_its_step(method)


class OnColumns(Protocol[P, A_co, T_co]):
    @overload
    def __call__(
        self,
        columns: Sequence[TorchLike] | Mapping[str, TorchLike],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T_co: ...
    @overload
    def __call__(self, columns: object, /, *args: P.args, **kwargs: P.kwargs) -> A_co: ...


def of_columns(
    method: Definition[P],
) -> Method[OnColumns[P, Array, Tensor], OnColumns[P, Later[Array], Later[Tensor]]]:
    return calling_its_step(method)


class PadCall(Protocol[P, A_co, T_co, FA_co, FT_co]):
    """For a `Ragged` of one level. With more, the outputs keep the outer ones, and are ragged."""

    @overload
    def __call__(
        self,
        x: TorchLike | Ragged[TorchLike],
        /,
        length: int,
        *,
        return_lengths: Literal[True],
        **params: str | float,
    ) -> FT_co: ...
    @overload
    def __call__(
        self,
        x: Dense | Ragged[object],
        /,
        length: int,
        *,
        return_lengths: Literal[True],
        **params: str | float,
    ) -> FA_co: ...
    @overload
    def __call__(
        self, x: TorchLike | Ragged[TorchLike], /, *args: P.args, **kwargs: P.kwargs
    ) -> T_co: ...
    @overload
    def __call__(self, x: Dense | Ragged[object], /, *args: P.args, **kwargs: P.kwargs) -> A_co: ...


def padded(
    method: Definition[P],
) -> Method[
    PadCall[P, Array, Tensor, Pair[Array], Pair[Tensor]],
    PadCall[P, Later[Array], Later[Tensor], Later[Pair[Array]], Later[Pair[Tensor]]],
]:
    return calling_its_step(method)


class OnAll(Protocol[P, A_co]):
    def __call__(self, x: object, /, *args: P.args, **kwargs: P.kwargs) -> A_co: ...


def ragged(method: Definition[P]) -> Method[OnAll[P, Ragged[Any]], OnAll[P, Later[Ragged[Any]]]]:
    return calling_its_step(method)


def dense_or_ragged(method: Definition[P]) -> Method[OnAll[P, Any], OnAll[P, Later[Any]]]:
    """Which it is depends on the input's number of levels, which no type tells."""
    return calling_its_step(method)


Steps: TypeAlias = tuple[Step, ...]
U_co = TypeVar("U_co", covariant=True)
L_co = TypeVar("L_co", covariant=True)
Unknown_co = TypeVar("Unknown_co", covariant=True)


class PipelineCall(Protocol[U_co, L_co, A_co, Unknown_co]):
    """Typed by the last step, for dense NumPy input."""

    @overload
    def __call__(self, x: TorchLike | Ragged[object], /, *steps: Step) -> Unknown_co: ...
    @overload
    def __call__(self, x: Dense, /, *steps: *tuple[*Steps, Unique]) -> U_co: ...
    @overload
    def __call__(self, x: Dense, /, *steps: *tuple[*Steps, Unstack]) -> L_co: ...
    @overload
    def __call__(self, x: Dense, /, *steps: Step) -> A_co: ...


def last_step(
    method: Callable[..., Any],
) -> Method[
    PipelineCall[Found[Array], list[Array], Array, Any],
    PipelineCall[Later[Found[Array]], Later[list[Array]], Later[Array], Later[Any]],
]:
    return method  # type: ignore[return-value]


def by_feature(
    method: Callable[Concatenate[Any, P], Any],
) -> Method[Callable[P, dict[str, Any]], Callable[P, Later[dict[str, Any]]]]:
    """Python cannot give each key of a dict the type that its own feature's last step has."""
    return method  # type: ignore[return-value]
