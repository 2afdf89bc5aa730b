"""A model's metadata and configuration."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from tensorops.data import dtypes
from tensorops.data.tensor import Spec, split_lod
from tensorops.errors import InvalidArgumentError
from tensorops.features import checks
from tensorops.features.feature_set import FeatureSet
from tensorops.ops import INPUT, Op, Step
from tensorops.ops.plan import plan
from tensorops.wire.codecs import json, json_tables
from tensorops.wire.codecs.reading import ReadOptions
from tensorops_server.server.kserve.models import DATATYPES, Model

_Tensors = list[dict[str, Any]]


def metadata(model: Model) -> dict[str, Any]:
    inputs, outputs = _of_set(model.fitted) if model.fitted else _of_op(model.kind)
    about = {"name": model.name, "versions": model.versions, "platform": "tensorops"}
    return about | {"inputs": inputs, "outputs": outputs}


def _described(name: str, dtype: str, shape: list[int]) -> dict[str, Any]:
    """What the protocol has no datatype for comes as text."""
    return {
        "name": name,
        "datatype": DATATYPES.get(dtype, DATATYPES[dtypes.STRING]),
        "shape": shape,
    }


@cache
def _of_op(kind: type[Op]) -> tuple[_Tensors, _Tensors]:
    """The protocol wants one datatype and rank a tensor, so these are those of the op's example."""

    def described(specs: Mapping[str, Spec]) -> _Tensors:
        return [_described(name, x.dtype, [-1] * len(x.shape)) for name, x in specs.items()]

    params = dict(kind.example)
    given = params.pop("input")
    if kind.takes_table:
        inputs = json_tables.to_table(kind(**params), given, ReadOptions())
    else:
        inputs = {INPUT: json.to_tensor(given, ReadOptions())}
    outputs: dict[str, Spec] = {}
    # Some callers ask for every output that is listed. So it is those that the example can give,
    # and none where the parameters decide what they are.
    if issubclass(kind, Step):
        for asked in [{}, *({flag: True} for flag in kind.flags.values())]:
            with suppress(InvalidArgumentError):
                outputs |= plan(kind(**params | asked), inputs).outputs
        outputs = {name: outputs[name] for name in kind.outputs if name in outputs}
    return (
        described({name: each.spec for name, each in split_lod(inputs).items()}),
        described(outputs),
    )


def _of_set(fitted: FeatureSet) -> tuple[_Tensors, _Tensors]:
    """An input of lists is shown with a further axis, but may come with its levels instead."""
    inputs, outputs = [], []
    for name, declared in fitted.feature_inputs.items():
        x = checks.probe(declared.arrow_type)
        inputs.append(_described(name, x.dtype, [-1] * (1 + len(x.lod)) + [*x.shape[1:]]))
    for name, x in fitted.outputs.items():
        if x.dtype in (*DATATYPES, dtypes.BYTES):
            outputs.append(_described(name, x.dtype, [-1, *x.shape[1:]]))
            outputs += [_described(f"{name}.lod{at}", "int64", [-1]) for at in range(len(x.lod))]
    return inputs, outputs


def config(model: Model) -> dict[str, Any]:
    about = metadata(model)
    tensors = {
        side: [
            {
                "name": tensor["name"],
                "data_type": f"TYPE_{tensor['datatype']}".replace("BYTES", "STRING"),
                "dims": tensor["shape"],
            }
            for tensor in about[f"{side}s"]
        ]
        for side in ("input", "output")
    }
    platform = {"platform": "tensorops", "backend": "tensorops", "max_batch_size": 0}
    return {"name": model.name, **platform, **tensors}
