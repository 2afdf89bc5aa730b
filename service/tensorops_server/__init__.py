"""The tensorops server. These are its public names; the rest is run by `tensorops serve`."""

from tensorops import Client
from tensorops.wire.calls import FilePath
from tensorops_server.jobs import fit, transform

__all__ = ["embedded", "fit", "transform"]


def embedded(
    device: str = "cpu",
    *,
    backend: str = "auto",
    max_reply_bytes: int = 4 << 30,
    vocabularies: FilePath | None = None,
    feature_sets: FilePath | None = None,
) -> Client:
    """A `Client` that computes in this process, with no sockets.

    The arguments are the flags of `tensorops serve`. It needs the `embedded` extra, and for a GPU
    also torch. Kernels are compiled when first used, and cached on disk.
    """
    from tensorops.sdk.retries import Patience
    from tensorops_server import extras

    try:
        from tensorops_server.engine.programs.embedded import EmbeddedTransport

        transport = EmbeddedTransport(device, backend, max_reply_bytes, vocabularies, feature_sets)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(extras.to_compute(error.name), name=error.name) from None
    return Client._over(transport, Patience(timeout=None, retries=0), remote=False)
