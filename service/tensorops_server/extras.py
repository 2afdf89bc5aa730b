"""What to install when a part of the server's package is missing."""


def advice(missing: str | None, extra: str) -> str:
    return (
        f"{missing} is missing. Install the {extra} extra, in a clone with "
        f"`pip install '.[{extra}]'`"
    )


def to_compute(missing: str | None) -> str:
    """For computing in the caller's own process, where only a GPU or its backend needs torch."""
    return advice(missing, "server" if missing == "torch" else "embedded")
