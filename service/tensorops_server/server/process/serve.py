"""`tensorops serve`: check all that can be wrong with the settings, then start the workers."""

import ipaddress
import logging
import ssl
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote

from tensorops import __version__
from tensorops.errors import InvalidArgumentError
from tensorops.features import stored
from tensorops_server import machine
from tensorops_server.engine import devices
from tensorops_server.engine.versions.folder import Folder
from tensorops_server.server.admission import tracing
from tensorops_server.server.admission.tokens import Tokens
from tensorops_server.server.process import logs, ports, unix_sockets
from tensorops_server.settings import Settings, unknown_variables

if TYPE_CHECKING:
    from tensorops_server.engine.programs.catalog import Catalog

log = logging.getLogger(__name__)

# The rest is for Python and its libraries, socket buffers, and what the allocator keeps.
_BUDGET_SHARE = 0.5
_WORKER_BYTES = 512 << 20


def serve(settings: Settings) -> None:
    guarded = Tokens(settings).required or settings.tls_client_ca
    tracing.exporter_name()
    _check_tls(settings)
    with (
        ports.claim(settings.host, settings.http_port, "--http-port") as http,
        ports.claim(settings.host, settings.grpc_port, "--grpc-port") as grpc,
        unix_sockets.claim(settings.unix_socket, "--unix-socket") as unix,
    ):
        unix_sockets.check(settings.grpc_unix_socket, "--grpc-unix-socket")
        logs.configure(settings.log_level)
        asked = "cpu" if (settings.backend, settings.device) == ("cpu", "auto") else settings.device
        device = devices.choose_device(asked, settings.workers)
        chosen = {"device": device, "backend": devices.choose_backend(settings.backend, device)}
        (host, http_port), grpc_port = http.getsockname()[:2], grpc.getsockname()[1]
        settings = settings.model_copy(
            update={"host": host, "http_port": http_port, "grpc_port": grpc_port, **chosen}
        )

        vocabularies = devices.load_vocabularies(settings.vocabularies)
        settings, sets = _share_out_memory(settings, vocabularies.nbytes)
        log.info("starting", extra={"version": __version__, "workers": settings.workers, **chosen})
        if settings.vocabularies:
            loaded = {"count": len(vocabularies.listings()), "bytes": vocabularies.nbytes}
            log.info("vocabularies loaded", extra=loaded)
        for given, nearest in unknown_variables().items():
            facts = {"variable": ascii(given)[1:-1], "nearest": nearest}
            log.warning("this variable is not a setting, and is ignored", extra=facts)
        if not guarded and not ipaddress.ip_address(host).is_loopback:
            log.warning("listening beyond loopback with no token: anyone who can connect can call")
        secure = "s" if settings.tls_cert else ""
        urls = {
            "http": f"http{secure}://{ports.address(host, http_port)}",
            "grpc": f"grpc{secure}://{ports.address(host, grpc_port)}",
        }
        for scheme, path in (("http", settings.unix_socket), ("grpc", settings.grpc_unix_socket)):
            if path:
                urls[f"{scheme}_unix"] = f"{scheme}+unix://{quote(bytes(path))}"

        def ready() -> None:
            log.info("ready", extra=urls)

        if settings.workers == 1:
            from tensorops_server.server.process import worker

            worker.run(settings, vocabularies, partial(_follow, sets), unix, 0, ready)
        else:
            from tensorops_server.server.process import supervisor

            supervisor.run(settings, vocabularies, sets, unix, ready)


def _share_out_memory(settings: Settings, vocabularies: int) -> tuple[Settings, Folder | None]:
    """Load the feature sets, and settle the budget. Later versions get what is left beside it."""
    machine.raise_descriptor_limit()
    free = machine.memory() - vocabularies
    room = free - min(settings.workers * _WORKER_BYTES, free // 4)
    sets = None
    if settings.feature_sets:
        sets = Folder(settings.feature_sets, room - (settings.memory_budget or free // 4))
        sets.scan()
        if not sets.versions:
            expected = sets.path / "<set>" / "<version>" / stored.FILE
            log.warning("no feature set is loaded yet", extra={"expected": str(expected)})
    budget = settings.memory_budget or int((free - (sets.nbytes if sets else 0)) * _BUDGET_SHARE)
    if sets:
        sets.room = max(room - budget, sets.nbytes)
    return settings.model_copy(update={"memory_budget": budget}), sets


def _follow(sets: Folder | None, catalog: "Catalog") -> None:
    from tensorops_server.server.process import versions

    if sets:
        catalog.hold(sets.versions)
        versions.watch(sets, catalog.hold)


def _check_tls(settings: Settings) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    flags = "--tls-cert and --tls-key"
    try:
        if settings.tls_cert:
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.tls_client_ca:
            flags = "--tls-client-ca"
            context.load_verify_locations(settings.tls_client_ca)
    except OSError as error:
        raise InvalidArgumentError(f"{flags}: not usable, unencrypted PEM ({error})") from None
