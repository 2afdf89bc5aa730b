"""The server's settings. Each is a flag of `tensorops serve` and a `TENSOROPS_*` variable."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    DirectoryPath,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    model_validator,
)

from tensorops.errors import InvalidArgumentError, quoted

Port = Annotated[int, Field(ge=0, le=65535)]
# Kubernetes writes a GiB as Gi.
InBytes = BeforeValidator(
    lambda value: re.sub(r"(?i)([kmgtpe]i)\s*$", r"\1B", value) if isinstance(value, str) else value
)
Size = Annotated[ByteSize, Field(gt=0, lt=2**63), InBytes]
SocketPath = Annotated[Path, AfterValidator(Path.absolute)]
Seconds = Annotated[float, Field(ge=0, le=86400)]
Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, validate_default=True
    )

    host: str = "127.0.0.1"
    """The address that both ports listen on."""
    http_port: Port = 8000
    """The REST port; 0 takes a free one."""
    grpc_port: Port = 50051
    """The gRPC port; 0 takes a free one."""
    unix_socket: SocketPath | None = None
    """A path at which to serve REST too, for callers on this machine."""
    grpc_unix_socket: SocketPath | None = None
    """The same for gRPC. It needs --workers 1."""
    device: Annotated[str, Lower] = "auto"
    """auto, cpu, cuda or cuda:N."""
    backend: Annotated[Literal["auto", "cpu", "torch"], Lower] = "auto"
    """auto is the tuned cpu backend on a CPU, and torch on a GPU."""
    workers: Annotated[int, Field(ge=1, le=1024)] = 1
    """Server processes. They share out the cores and the memory budget, or take a GPU each."""
    vocabularies: DirectoryPath | None = None
    """A folder of .parquet and .txt files to look values up in. It is read at the start."""
    feature_sets: DirectoryPath | None = None
    """A folder with a folder for each feature set. Versions may come and go while it is served."""

    max_request_bytes: Size = Field("2GiB")  # type: ignore[assignment]
    """The largest request, after decompression too."""
    max_json_bytes: Size = Field("64MiB")  # type: ignore[assignment]
    """The largest JSON body."""
    max_reply_bytes: Size = Field("4GiB")  # type: ignore[assignment]
    """The largest reply, as predicted from the input's shape."""
    max_grpc_message_bytes: Annotated[Size, Field(lt=2**31 - 2**20)] = Field("256MiB")  # type: ignore[assignment]
    """The largest unary gRPC request or reply. The streaming RPC is not bound by it."""
    memory_budget: Size | None = None
    """Memory for the calls in flight, over all workers. By default, half of what is there
    beside the vocabularies and feature sets at the start."""
    max_queue: Annotated[int, Field(ge=0)] = 64
    """How many small calls, and how many large ones, may wait for memory in each worker."""
    queue_timeout: Annotated[Seconds, Field(gt=0)] = 30
    """Seconds that a call may wait for memory."""
    stall_timeout: Annotated[Seconds, Field(gt=0)] = 20
    """Seconds that a caller may take to send the next 64 KiB, or to read the next chunk."""
    idle_timeout: Annotated[Seconds, Field(gt=0)] = 75
    """Seconds after which an idle connection is closed. Keep it above a balancer's own."""
    drain_delay: Seconds = 0
    """Seconds to go on taking calls after SIGTERM, while unready, for a balancer to notice."""
    drain_timeout: Seconds = 25
    """Seconds that the calls in flight then get to finish."""
    grpc_connection_age: Seconds = 0
    """Seconds after which gRPC callers reconnect, and so find new replicas; 0 is never."""

    token: SecretStr | None = None
    """The bearer token that callers must send. Prefer the variable: flags show in ps."""
    token_file: FilePath | None = None
    """A file of accepted tokens, one a line. It is read again when it changes."""
    tls_cert: FilePath | None = None
    """A PEM certificate chain. It turns on TLS on both ports."""
    tls_key: FilePath | None = None
    """The PEM private key of that certificate."""
    tls_client_ca: FilePath | None = None
    """PEM certificates that callers' own must be signed by (mutual TLS)."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Lower] = "info"
    """info logs each failed call, and debug every call."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("--tls-cert and --tls-key go together")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("--tls-client-ca needs --tls-cert and --tls-key")
        if self.tls_cert and (self.unix_socket or self.grpc_unix_socket):
            raise ValueError("a Unix socket has no TLS, so it does not go with --tls-cert")
        if self.grpc_unix_socket and self.workers > 1:
            raise ValueError("--grpc-unix-socket needs --workers 1: gRPC cannot share one")
        if self.http_port == self.grpc_port != 0:
            raise ValueError(f"--http-port and --grpc-port are both {self.http_port}")
        return self

    @classmethod
    def load(cls, flags: Mapping[str, str]) -> Self:
        """Flags win over variables. An empty variable counts as unset."""
        variables = {name: os.environ.get(variable(name)) for name in cls.model_fields}
        try:
            return cls.model_validate({k: v for k, v in variables.items() if v} | dict(flags))
        except ValidationError as failure:
            error = failure.errors()[0]
            rule = error["msg"].removeprefix("Value error, ")
            if not error["loc"]:
                raise InvalidArgumentError(rule) from None
            name = str(error["loc"][0])
            source = flag(name) if name in flags else variable(name)
            raise InvalidArgumentError(f"{source}={quoted(error['input'])}: {rule}") from None


def unknown_variables() -> dict[str, str | None]:
    """Each variable that looks like a setting but is none, with the one that it may stand for."""
    names = [*Settings.model_fields, "url"]  # The command line's, which may be set in any shell.
    unknown: dict[str, str | None] = {}
    for given in sorted(os.environ.keys() - set(map(variable, names))):
        prefix, _, name = given.lower().partition("_")
        if prefix == "tensorops" and os.environ[given]:
            unknown[given] = next(map(variable, difflib.get_close_matches(name, names)), None)
    return unknown


def variable(name: str) -> str:
    return f"TENSOROPS_{name.upper()}"


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
