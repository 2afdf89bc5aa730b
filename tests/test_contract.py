"""The public surface, and that the .proto and the SDK say what the op models say."""

import inspect
import subprocess
import sys

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import tensorops
import tensorops_server
from tensorops.errors import BY_CODE
from tensorops.features.graph.functions import FUNCTIONS
from tensorops.ops import OPS, STEPS
from tensorops.ops.base import Step
from tensorops.v1 import tensorops_pb2 as pb
from tensorops_server.engine import cpu
from tensorops_server.settings import Settings
from tests.support.cases import CASES
from tests.support.server import ROOT


def test_public_names():
    errors = "DeadlineExceeded Internal InvalidArgument InvalidType TensorOps TooLarge"
    errors += " Unauthenticated Unavailable UnsupportedFormat"
    others = "AsyncClient Client Feature FeatureSet Input Join Ragged SideTable UniqueResult"
    others += " Cross Fold Hash HashBucket Lookup Pad Stack Unfold Unique Unstack"
    others += " Bucketize Clip FillNull Log Lower MinHash Split Standardize StripPunctuation"
    others += " OneHot"
    assert set(tensorops.__all__) == {*others.split(), *(f"{name}Error" for name in errors.split())}
    assert tensorops_server.__all__ == ["embedded", "fit", "transform"]
    methods = (
        "unique unstack stack unfold fold pad hash hash_bucket cross lookup pipeline transform info"
    )
    methods += " fill_null clip log standardize bucketize lower strip_punctuation split minhash"
    methods += " one_hot"
    for kind, closing in ((tensorops.Client, "close"), (tensorops.AsyncClient, "aclose")):
        assert {name for name in dir(kind) if name[0] != "_"} == {*methods.split(), closing}


def test_public_settings():
    names = """host http_port grpc_port device backend workers vocabularies feature_sets
        unix_socket grpc_unix_socket max_request_bytes max_json_bytes
        max_reply_bytes max_grpc_message_bytes
        memory_budget max_queue queue_timeout stall_timeout idle_timeout drain_delay
        drain_timeout grpc_connection_age token token_file tls_cert tls_key
        tls_client_ca log_level"""
    assert set(Settings.model_fields) == set(names.split())


def test_public_error_codes():
    also = {
        "invalid_argument": ValueError,
        "invalid_type": TypeError,
        "deadline_exceeded": TimeoutError,
    }
    rest = ["unsupported_format", "too_large", "unauthenticated", "unavailable", "internal"]
    assert set(BY_CODE) == {*also, *rest}
    assert all(issubclass(BY_CODE[code], kind) for code, kind in also.items())


@pytest.mark.parametrize("name", STEPS)
def test_a_method_has_its_model_s_parameters(name):
    fields = STEPS[name].model_fields
    _, tensor, *parameters, _ = inspect.signature(
        getattr(tensorops.Client, name)
    ).parameters.values()
    assert tensor.kind is tensor.POSITIONAL_ONLY
    assert [each.name for each in parameters] == list(fields)
    for each in parameters:
        assert repr(each.default) == "..." or each.default == fields[each.name].default


@pytest.mark.parametrize("name", sorted(OPS.keys() & pb.Op.DESCRIPTOR.fields_by_name.keys()))
def test_an_rpc_has_its_model_s_parameters_and_outputs(name):
    kind = OPS[name]
    rpc = pb.DESCRIPTOR.services_by_name["TensorOps"].methods_by_name[kind.__name__]
    params = rpc.input_type.fields_by_name["params"].message_type
    assert params is pb.Op.DESCRIPTOR.fields_by_name[name].message_type
    # In order, since the numbers are public too.
    assert [(f.number, f.name) for f in params.fields] == list(enumerate(kind.model_fields, 1))
    if name in STEPS:
        assert all(field.has_presence for field in params.fields)
        assert [(f.number, f.name) for f in rpc.output_type.fields] == list(
            enumerate(kind.outputs, 1)
        )


def test_every_step_of_one_tensor_has_cases():
    tested = {case.op for group in CASES.values() for case in group}
    assert tested >= {name for name, kind in STEPS.items() if not kind.takes_table}


DECLARED = {
    "name": "twice",
    "outputs": ("output", "extra"),
    "flags": {"extra": "return_extra"},
    "example": {"input": [1]},
    "shares_rows": property(lambda self: True),
    "plan": lambda self, x: {"output": x},
}


@pytest.mark.parametrize("left_out", DECLARED)
def test_a_model_that_leaves_something_out_cannot_be_defined(left_out):
    def define(members):
        field = {"__annotations__": {"return_extra": bool}, "__module__": __name__}
        return type("Twice", (Step,), members | field)

    assert define(DECLARED).name == "twice"
    with pytest.raises(TypeError, match=left_out):
        define({name: each for name, each in DECLARED.items() if name != left_out})


def test_the_cpu_has_every_step():
    on_tensors = {kind.name for kind in cpu.ON_TENSORS}
    assert on_tensors | FUNCTIONS.keys() >= STEPS.keys()


def test_grpc_health_and_reflection(server):
    with grpc.insecure_channel(server.target) as channel:
        for service in ("", "tensorops.v1.TensorOps"):
            reply = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(service=service)
            )
            assert reply.status == reply.SERVING
        reflected = ProtoReflectionDescriptorDatabase(channel)
        assert "tensorops.v1.TensorOps" in reflected.get_services()
        file = reflected.FindFileContainingSymbol("tensorops.v1.TensorOps")
        assert "HashBucket" in [method.name for method in file.service[0].method]


@pytest.mark.tools  # Unless `make lint` has filled its cache, mypy first reads all of torch.
def test_results_are_precisely_typed():
    command = [sys.executable, "-m", "mypy", "tests/support/typed_usage.py"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
