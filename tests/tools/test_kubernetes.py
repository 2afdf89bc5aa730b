"""The manifests, against a real API server and etcd on loopback. There is no node to run them."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import trustme

from tensorops_server.settings import Settings, variable
from tests.support.programs import free_ports, output, snippet
from tests.support.server import eventually

pytestmark = pytest.mark.tools


@contextmanager
def running(folder, program, **flags):
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    with (folder / f"{program}.log").open("w") as log:
        process = subprocess.Popen([program, *arguments], cwd=folder, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    folder, (clients, peers, port) = tmp_path_factory.mktemp("cluster"), free_ports(3)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "key.pem"
    )
    (folder / "tokens.csv").write_text("test-token,admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "test-token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    etcd = f"http://127.0.0.1:{clients}"
    with ExitStack() as stack:
        urls = {"listen_client_urls": etcd, "advertise_client_urls": etcd}
        stack.enter_context(
            running(folder, "etcd", listen_peer_urls=f"http://127.0.0.1:{peers}", **urls)
        )
        stack.enter_context(
            running(
                folder,
                "kube-apiserver",
                etcd_servers=etcd,
                bind_address="127.0.0.1",
                advertise_address="127.0.0.1",
                endpoint_reconciler_type="none",
                secure_port=port,
                tls_cert_file="key.pem",
                tls_private_key_file="key.pem",
                token_auth_file="tokens.csv",
                service_account_issuer="https://127.0.0.1",
                service_account_key_file="key.pem",
                service_account_signing_key_file="key.pem",
                service_cluster_ip_range="127.1.0.0/24",
                # The controller that would make the default account is not running.
                disable_admission_plugins="ServiceAccount",
            )
        )
        label = ["label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted"]
        command = ["kubectl", "--kubeconfig", folder / "config", *label]
        eventually(lambda: not subprocess.run(command, capture_output=True).returncode, 120)
        yield str(folder / "config")


@pytest.mark.parametrize("overlay", ["base", "gpu"])
def test_the_manifests(kubeconfig, overlay, tmp_path):
    def kubectl(*arguments):
        return output("kubectl", "--warnings-as-errors", *arguments, KUBECONFIG=kubeconfig)

    def create_pod():
        metadata = template["metadata"] | {"name": overlay}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        (tmp_path / "pod.json").write_text(json.dumps(pod))
        kubectl("create", "--dry-run=server", "-f", tmp_path / "pod.json")

    _, *documented = snippet("kubernetes").replace("/base", f"/{overlay}").split()
    kubectl(*documented, "--validate=strict")
    listed = json.loads(kubectl("get", "deployment,service,hpa,pdb", "-o", "json"))["items"]
    specs = {(each["kind"], each["metadata"]["name"]): each["spec"] for each in listed}
    template = specs["Deployment", "tensorops"]["template"]
    labels, (container,) = template["metadata"]["labels"], template["spec"]["containers"]
    assert specs["Service", "tensorops"]["selector"] == labels
    assert specs["Service", "tensorops-grpc"]["selector"] == labels
    assert specs["Service", "tensorops-grpc"]["clusterIP"] == "None"
    assert specs["PodDisruptionBudget", "tensorops"]["selector"]["matchLabels"] == labels
    assert specs["HorizontalPodAutoscaler", "tensorops"]["scaleTargetRef"]["name"] == "tensorops"
    assert {each["name"] for each in container["env"]} <= set(map(variable, Settings.model_fields))
    assert ("nvidia.com/gpu" in container["resources"]["limits"]) == (overlay == "gpu")
    mounts = {each["mountPath"]: each for each in container["volumeMounts"]}
    settings = {each["name"]: each.get("value") for each in container["env"]}
    assert mounts[settings["TENSOROPS_VOCABULARIES"]]["readOnly"]
    rollout = specs["Deployment", "tensorops"]["strategy"]["rollingUpdate"]
    assert (rollout["maxUnavailable"], rollout["maxSurge"]) == (
        (1, 0) if overlay == "gpu" else (0, 1)
    )
    (seed,) = template["spec"]["initContainers"]
    (volume,) = seed["volumeMounts"]
    hidden = next(each for each in container["volumeMounts"] if each["name"] == volume["name"])
    assert seed["image"] == container["image"]
    assert seed["command"][-2:] == [f"{hidden['mountPath']}/.", volume["mountPath"]]

    create_pod()
    container["securityContext"]["allowPrivilegeEscalation"] = True
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        create_pod()
