"""Every snippet in the README and the docs runs, and the example in Python too."""

import re
import sys
from contextlib import ExitStack

import pytest

from benchmarks import publish
from tensorops_server.settings import Settings, flag
from tests.support.programs import PAGES, interpreter, output, snippet, snippets
from tests.support.server import ROOT, Server

SERVES_SETS = re.compile(r"(?:tensorops serve |make serve ARGS=')--feature-sets ([^\s']+)'?\n")


@pytest.mark.tools
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, server, tmp_path):
    """Blocks run in order. A `text` block is what the shell block before it prints."""
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert 2 * len(snippets(page)) == page.read_text().count("```")
    (tmp_path / ".venv").symlink_to(sys.prefix)  # As `make serve` leaves it in a clone.
    with ExitStack() as stack:
        run_python, printed = stack.enter_context(interpreter(tmp_path)), None
        for language, name, text in snippets(page):
            text = text.replace("http://127.0.0.1:8000", server.http)
            text = text.replace("127.0.0.1:50051", server.target)
            if name:
                assert f'snippet("{name}")' in tests
            elif language == "python":
                run_python(text)
            elif served := SERVES_SETS.fullmatch(text):
                server = stack.enter_context(Server(feature_sets=tmp_path / served[1]))
            elif language == "sh":
                printed = output("bash", "-euo", "pipefail", "-c", text, cwd=tmp_path)
            elif language == "text":
                assert printed.strip() == text.strip()
            else:
                assert language == "mermaid"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_readme_starts_with_serving_and_testing():
    first, second, *_ = snippets(publish.README)
    assert (first.text, second.text) == ("make serve\n", "make test\n")
    assert "bin/pytest" in output(*snippet("test").split(), "--dry-run")


def test_the_readme_lists_every_page():
    table = publish.README.read_text().partition("## Docs")[2]
    listed = re.findall(r"\(docs/(\S+\.md)\)", table)
    assert sorted(listed) == sorted(page.name for page in PAGES if page != publish.README)


def test_every_setting_is_documented():
    page = (ROOT / "docs/operations.md").read_text()
    assert re.findall(r"^\| `(--[a-z-]+)`", page, re.M) == list(map(flag, Settings.model_fields))


def test_click_histories_example(server, transport):
    printed = output(sys.executable, "examples/click_histories.py", server.url(transport))
    shapes = [f"user {user}: [{clicks}, 3, 16]" for user, clicks in enumerate([4, 1, 0, 2])]
    assert printed.splitlines() == ["5 lookups for 21 places", *shapes]


def test_every_route_is_described_and_its_example_succeeds(http):
    assert http.get("/", follow_redirects=True).url.path == "/docs"
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        ((method, operation),) = methods.items()
        request = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        response = http.request(method, path.format(model="unique"), json=request.get("example"))
        assert response.status_code == 200, path
        success, *failures = operation["responses"].values()
        assert success["content"][response.headers["content-type"].partition(";")[0]]["schema"]
        assert failures


def test_the_readme_repeats_what_the_benchmark_wrote():
    table = publish.headlines(publish.PAGE.read_text())
    assert table.count("\n") == 2 + len(publish.HEADLINES)
    assert table in publish.README.read_text()
