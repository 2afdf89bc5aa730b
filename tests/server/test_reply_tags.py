"""The tag that ties a REST reply to its request."""

import pytest


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/v1/hash", {"input": [1]}),
        ("POST", "/v1/unfold?axis=0&size=500", {"input": list(range(1000))}),
        ("POST", "/v1/hash?mod_by=0", {"input": [1]}),
        ("POST", "/v1/missing", {}),
        ("GET", "/v1/info", None),
    ],
)
def test_the_server_gives_a_tag_back(http, method, path, body):
    def echo(**headers):
        return http.request(method, path, json=body, headers=headers).headers.get("tensorops-tag")

    assert echo(**{"tensorops-tag": "a1-7"}) == "a1-7"
    assert echo(**{"tensorops-tag": "<b> c"}) is None
    assert echo() is None
