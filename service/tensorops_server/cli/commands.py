"""What each command does."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from tensorops.data import dtypes, objects
from tensorops.data.tensor import Inputs, Outputs, Tensor
from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.ops import INPUT, Op
from tensorops.ops.parameters import SPELLINGS
from tensorops.ops.plan import plan
from tensorops.sdk import transports
from tensorops.sdk.retries import Patience
from tensorops.sdk.transports.base import Endpoint
from tensorops.wire.calls import Request, Transport
from tensorops.wire.codecs import parameters
from tensorops.wire.codecs.reading import ReadOptions
from tensorops_server.cli import files, table_files
from tensorops_server.settings import Settings

_SHOWN = 40


def serve(given: Namespace) -> None:
    flags = {name: value for name, value in vars(given).items() if name in Settings.model_fields}
    settings = Settings.load(flags)
    from tensorops_server.server.process.serve import serve

    serve(settings)


def info(given: Namespace) -> None:
    with _connected(given) as transport:
        print(json.dumps(Patience(given.timeout, None).run(transport.info), indent=2))


def show(given: Namespace) -> None:
    from tensorops_server.cli import showing

    showing.show(given)


def explain(given: Namespace) -> None:
    from tensorops_server.cli import explaining

    explaining.explain(given)


def run_op(given: Namespace) -> None:
    if given.output:
        files.check_writable(given.output)
    inputs, in_file = _read(given)
    op = _op(given, in_file)
    try:
        planned = plan(op, inputs)
    except TensorOpsError as error:
        raise error.within(op.name) from None
    if given.output:
        files.check_holds(given.output, planned.outputs)
    with _connected(given) as transport:
        call = partial(transport.call, Request(op, inputs))
        found = Patience(given.timeout, None).run(call)
    outputs = {name: found[name] for name in planned.outputs}  # A gRPC map has no order.
    if given.output:
        files.write(given.output, op, outputs)
    else:
        print(_summary(outputs))


def _read(given: Namespace) -> tuple[Inputs, dict[str, object]]:
    if given.kind.takes_table:
        return table_files.read(
            given.input, given.columns, ReadOptions(given.dtype, None, given.lists)
        )
    x, in_file = files.read(given.input, ReadOptions(given.dtype, given.column, given.lists))
    return {INPUT: x}, in_file


def _op(given: Namespace, in_file: dict[str, Any]) -> Op:
    kind: type[Op] = given.kind
    flags = {
        name: parameters.read(kind, name, value) if isinstance(value, str) else value
        for name, value in vars(given).items()
        if name in kind.model_fields or name in SPELLINGS
    }
    if twice := flags.keys() & in_file.keys():
        raise InvalidArgumentError(f"{quoted(min(twice))} is both a flag and in {given.input}")
    return kind(**flags, **in_file)


@contextmanager
def _connected(given: Namespace) -> Iterator[Transport]:
    if not given.url:
        from tensorops_server.engine.programs.embedded import EmbeddedTransport

        yield EmbeddedTransport(given.device, "auto", sys.maxsize, given.vocabularies)
        return
    if given.vocabularies:
        raise InvalidArgumentError("--vocabularies does not go with --url: a server has its own")
    with closing(_Bars()) as bars:
        tls = (given.ca_file, given.cert_file, given.key_file)
        with closing(
            transports.connect(Endpoint(given.url, given.token, *tls, bars.show))
        ) as opened:
            yield opened


class _Bars:
    """A progress bar each way. tqdm shows one only on a terminal, and only after a while."""

    def __init__(self) -> None:
        self._bars: dict[str, Any] = {}

    def show(self, direction: str, done: int, total: int | None) -> None:
        if direction not in self._bars:
            self.close()
            self._bars[direction] = tqdm(
                desc=direction,
                total=total,
                unit="B",
                unit_scale=True,
                delay=0.5,
                leave=False,
                disable=None,
            )
        bar = self._bars[direction]
        bar.update(done - bar.n)

    def close(self) -> None:
        while self._bars:
            self._bars.popitem()[1].close()


def _summary(outputs: Outputs) -> str:
    lines = []
    for name, tensor in outputs.items():
        lines += [f"{name}: {tensor.dtype} {list(tensor.shape)}", f"  {_glimpse(tensor)}"]
        for depth, level in enumerate(tensor.lod):
            lines.append(f"  lod[{depth}]: {_glimpse(Tensor(level, 'int64'))}")
    return "\n".join(lines)


def _glimpse(tensor: Tensor) -> str:
    array = tensor.data
    if tensor.dtype not in dtypes.NUMPY:
        array = np.array(objects.to_text(tensor, 0, array.size), "T").reshape(array.shape)
    if array.ndim > 3 and array.size > _SHOWN:
        array = np.asarray(array.flat[: _SHOWN // 2].tolist(), array.dtype)
        return f"{_glimpse(Tensor.from_numpy(array))[:-1]} ...]"
    formatter: Any = {"numpystr": quoted} if array.dtype.kind == "T" else None
    edges = 8 if array.ndim == 1 else 2
    return np.array2string(
        array, 100, threshold=_SHOWN, edgeitems=edges, prefix="  ", formatter=formatter
    )
