"""The gRPC server, with health and reflection."""

import asyncio
import math
from collections.abc import Callable, Mapping
from urllib.parse import quote

import grpc
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from tensorops.wire.codecs import proto
from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.grpc import ops
from tensorops_server.server.grpc.exchange import Context, Handler, Port
from tensorops_server.settings import Settings

Services = Mapping[str, dict[str, Handler]]
"""By the name of each service, its handlers by the name of their RPC."""


async def start(
    runtime: Runtime, address: str, further: Callable[[Port], Services], connections: int
) -> grpc.aio.Server:
    server, port = grpc.aio.server(options=_options(runtime, connections)), Port(runtime)
    built_in = {proto.SERVICE: ops.handlers(port), health.SERVICE_NAME: await _health(port)}
    services = {**built_in, **_reflection(port), **further(port)}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(*service) for service in services.items()]
    )
    if runtime.settings.tls_cert:
        server.add_secure_port(address, _credentials(runtime.settings))
    else:
        server.add_insecure_port(address)
    if path := runtime.settings.grpc_unix_socket:
        server.add_insecure_port(f"unix:{quote(bytes(path))}")
    await server.start()
    return server


def _options(runtime: Runtime, connections: int) -> list[tuple[str, int]]:
    options = [
        ("grpc.max_receive_message_length", runtime.max_message_bytes),
        # A fixed window bounds what gRPC buffers for a call that has not been admitted yet.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", max(min(runtime.ledger.budget >> 10, 1 << 20), 64 << 10)),
        ("grpc.http2.max_frame_size", 1 << 20),
        ("grpc.max_allowed_incoming_connections", connections),
        ("grpc.server_handshake_timeout_ms", int(1000 * runtime.settings.stall_timeout) + 1000),
        ("grpc.max_connection_idle_ms", math.ceil(1000 * runtime.settings.idle_timeout)),
    ]
    if age := runtime.settings.grpc_connection_age:
        options.append(("grpc.max_connection_age_ms", int(1000 * age)))
    return options


def _credentials(settings: Settings) -> grpc.ServerCredentials:
    assert settings.tls_cert
    assert settings.tls_key
    client_ca = settings.tls_client_ca and settings.tls_client_ca.read_bytes()
    pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
    return grpc.ssl_server_credentials([pair], client_ca or None, bool(client_ca))


async def _health(port: Port) -> dict[str, Handler]:
    servicer = health.aio.HealthServicer()
    await servicer.set(proto.SERVICE, health_pb2.HealthCheckResponse.SERVING)
    tasks = []
    port.runtime.health_listeners.append(
        lambda: tasks.append(asyncio.create_task(servicer.enter_graceful_shutdown()))
    )
    return {
        rpc: port.describing(health_pb2.HealthCheckRequest, getattr(servicer, rpc), health=True)
        for rpc in ("Check", "Watch")
    }


def _reflection(port: Port) -> Services:
    """Under both of its names: v1 and v1alpha have the same messages."""
    servicer = reflection.ReflectionServicer(
        (proto.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
    )

    async def answer(request: reflection_pb2.ServerReflectionRequest, context: Context) -> Message:
        reply: Message = next(servicer.ServerReflectionInfo([request], context))
        return reply

    handler = port.describing(reflection_pb2.ServerReflectionRequest, answer, repeated=True)
    names = (reflection.SERVICE_NAME, "grpc.reflection.v1.ServerReflection")
    return {name: {"ServerReflectionInfo": handler} for name in names}
