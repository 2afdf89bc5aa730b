"""The compose stack, under a project name of its own and on free loopback ports."""

import json
import os
import secrets
import shutil
import subprocess

from tests.support.server import ROOT, Address


class Project:
    """Keywords are variables of the compose file. The image must have been built."""

    def __init__(self, **settings):
        program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
        self._command = [*program, "-p", f"tensorops-test-{secrets.token_hex(4)}"]
        self._env = os.environ | {f"TENSOROPS_{k.upper()}": str(v) for k, v in settings.items()}

    def compose(self, *arguments, all_profiles=True):
        profiles = ["--profile", "*"] * all_profiles
        return _output(*self._command, *profiles, *arguments, env=self._env)

    def containers(self, service):
        return self.compose("ps", "--all", "--quiet", service).split()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.compose("down", "--volumes", "--timeout", "10")


class Stack(Project, Address):
    """A server that runs. Keywords are its settings."""

    def __init__(self, service="tensorops", *, memory_limit="0", **settings):
        settings |= {"published_http": 0, "published_grpc": 0, "memory_limit": memory_limit}
        Project.__init__(self, **settings)
        service = "gpu" if settings.get("device") == "cuda" else service
        try:
            self.compose("up", "--detach", "--wait", "--wait-timeout", "240", service)
        except BaseException:
            print(self.compose("logs", "--tail", "40"))
            self.__exit__()
            raise
        http, grpc = (self.compose("port", service, port).strip() for port in ("8000", "50051"))
        Address.__init__(self, f"http://{http}", f"grpc://{grpc}")

    @property
    def log(self):
        return self.compose("logs", "--no-log-prefix")


def docker(*arguments, stream="stdout"):
    return _output("docker", *arguments, stream=stream)


def inspect(container):
    return json.loads(docker("inspect", container))[0]


def _output(*command, env=None, stream="stdout"):
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return getattr(done, stream)
