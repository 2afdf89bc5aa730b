"""Write the code that follows from the .proto files or, with --check, fail if it is stale."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def generate(out: Path) -> None:
    client = out / "client"
    descriptors = out / "service/tensorops_server/server/kserve/inference.binpb"
    client.mkdir(parents=True, exist_ok=True)
    descriptors.parent.mkdir(parents=True, exist_ok=True)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto"]
    python = [f"--{kind}_out={client}" for kind in ("python", "pyi", "grpc_python")]
    for arguments in (
        [*python, "tensorops/v1/tensorops.proto"],
        [f"--descriptor_set_out={descriptors}", "inference/inference.proto"],
    ):
        subprocess.run([*protoc, *arguments], cwd=ROOT, check=True)


def stale_files() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder))
        fresh = {p.relative_to(folder): p for p in Path(folder).rglob("*") if p.is_file()}
        return [
            str(name)
            for name, path in fresh.items()
            if not (ROOT / name).exists() or (ROOT / name).read_bytes() != path.read_bytes()
        ]


if __name__ == "__main__":
    if "--check" not in sys.argv:
        generate(ROOT)
    elif stale := stale_files():
        sys.exit(f"out of date, run `make generate`: {', '.join(stale)}")
