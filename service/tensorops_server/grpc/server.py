"""The gRPC server, with health and reflection."""

import asyncio
from collections.abc import Mapping
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from tensorops.core.codecs import proto
from tensorops_server.engine.engine import Engine
from tensorops_server.grpc import ops
from tensorops_server.grpc.exchange import Context, describing
from tensorops_server.settings import Settings


async def start(engine: Engine, address: str, services: Mapping[str, Any]) -> grpc.aio.Server:
    """`services` are further ones, each as its handlers by the name of their RPC."""
    server = grpc.aio.server(options=_options(engine))
    own = {proto.SERVICE: ops.handlers(engine), health.SERVICE_NAME: await _health(engine)}
    services = {**own, **_reflection(engine), **services}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(*service) for service in services.items()]
    )
    if engine.settings.tls_cert:
        server.add_secure_port(address, _credentials(engine.settings))
    else:
        server.add_insecure_port(address)
    await server.start()
    return server


def _options(engine: Engine) -> list[tuple[str, int]]:
    options = [
        ("grpc.max_receive_message_length", engine.max_message_bytes),
        # A fixed window bounds what gRPC buffers for a call that has not been admitted yet.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", 1 << 20),
        ("grpc.http2.max_frame_size", 1 << 20),
    ]
    if age := engine.settings.grpc_connection_age:
        options.append(("grpc.max_connection_age_ms", int(1000 * age)))
    return options


def _credentials(settings: Settings) -> grpc.ServerCredentials:
    assert settings.tls_cert
    assert settings.tls_key
    client_ca = settings.tls_client_ca and settings.tls_client_ca.read_bytes()
    pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
    return grpc.ssl_server_credentials([pair], client_ca or None, bool(client_ca))


async def _health(engine: Engine) -> dict[str, Any]:
    servicer = health.aio.HealthServicer()
    await servicer.set(proto.SERVICE, health_pb2.HealthCheckResponse.SERVING)
    tasks = []
    engine.health_listeners.append(
        lambda: tasks.append(asyncio.create_task(servicer.enter_graceful_shutdown()))
    )
    return {
        rpc: describing(engine, health_pb2.HealthCheckRequest, getattr(servicer, rpc), health=True)
        for rpc in ("Check", "Watch")
    }


def _reflection(engine: Engine) -> dict[str, Any]:
    """Under both of its names: v1 and v1alpha have the same messages."""
    servicer = reflection.ReflectionServicer(
        (proto.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
    )

    async def answer(request: Any, context: Context) -> Any:
        return next(servicer.ServerReflectionInfo([request], context))

    handler = describing(engine, reflection_pb2.ServerReflectionRequest, answer, repeated=True)
    names = (reflection.SERVICE_NAME, "grpc.reflection.v1.ServerReflection")
    return {name: {"ServerReflectionInfo": handler} for name in names}
