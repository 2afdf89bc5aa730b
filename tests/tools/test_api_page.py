"""/docs in a real browser."""

import shutil

import pytest

from tensorops.ops import OPS

pytestmark = pytest.mark.tools


def test_every_example_succeeds_with_try_it_out(server, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, elsewhere = browser.new_page(), []

        def keep_offline(route):
            elsewhere.append(route.request.url)
            route.abort()

        page.set_default_timeout(120_000)
        page.route(lambda url: not url.startswith(server.http), keep_offline)
        page.goto(server.http)
        expect(page.locator(".opblock-post")).to_have_count(len(OPS) + 1)
        page.screenshot(path=tmp_path / "routes.png", full_page=True)
        for index, route in enumerate(page.locator(".opblock").all()):
            route.locator(".opblock-summary-control").click()
            route.get_by_role("button", name="Try it out").click()
            route.get_by_role("button", name="Execute").click()
            expect(route.locator(".live-responses-table tbody .response-col_status")).to_have_text(
                "200"
            )
            if not index:
                route.screenshot(path=tmp_path / "unique.png")
            route.locator(".opblock-summary-control").click()
        browser.close()
    assert elsewhere == []
