"""The chat routes of `perdure serve`: its tokens, and the origins that it allows."""

from pathlib import Path

import pytest

from apps import chatting
from perdure import InvalidInput
from perdure.ops.server import guard, tokens
from support import eventually, ledger
from support.chat import decided, said, text_of

FILE = Path("tokens.toml")
SHOP = "https://shop.example"


def bearer(name, role, principal=None, agents=()):
    return {"Authorization": f"Bearer {tokens.add(FILE, name, role, principal, list(agents))}"}


def test_tokens_confine_chats_and_only_named_origins_may_call(site):
    staff, reader = bearer("staff", "operate"), bearer("reader", "read")
    bob, narrow = bearer("bob", "operate", "bob"), bearer("narrow", "operate", agents=["judge"])
    kept, ann = FILE.read_text(), bearer("ann", "produce", "ann")
    api = site.api("--tokens", FILE, "--allow-origin", "HTTPS://Shop.example:443/")
    site.run_app(chatting.app)

    def send(message, headers):
        return api.post("/v1/chat/helper", json={"id": "c", "messages": [message]}, headers=headers)

    page = {"Origin": SHOP, "Sec-Fetch-Site": "cross-site"}
    body = {"id": "c", "messages": [said("refund")]}
    with api.stream("POST", "/v1/chat/helper", json=body, headers=ann | page) as stream:
        assert stream.headers["access-control-allow-origin"] == SHOP
        (request,) = eventually(site.client.approvals)
        assert [send(said("hi", "m2"), each).status_code for each in (bob, narrow, reader)] == [403] * 3
        assert [send(decided(request.id), each).status_code for each in (ann, bob, narrow)] == [403, 404, 403]
        assert api.get("/v1/chat/helper/c/stream", headers=bob).status_code == 204
        FILE.write_text(kept)
        assert "no longer valid" in stream.read().decode()
    assert (request.principal, ledger.count()) == ("ann", 0)
    assert text_of(send(decided(request.id), staff)).endswith("Refunded 5.")
    assert site.admin.actions()[0].token == "staff"

    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    preflight = api.options("/v1/chat/helper", headers=page | asking)
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (204, SHOP)
    assert preflight.headers["access-control-allow-headers"] == "authorization,content-type"
    refused = send(said("hi"), page)
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, SHOP)
    assert api.options("/v1/chat/helper", headers=page | asking | {"Host": "other.example"}).status_code == 403
    for path, origin in [
        ("/v1/status", f"{SHOP}.evil.example"),
        ("/v1/status", "http://shop.example"),
        ("/metrics", SHOP),
    ]:
        for method in ("OPTIONS", "GET"):
            response = api.request(method, path, headers=staff | asking | {"Origin": origin})
            assert (response.status_code, response.headers.get("access-control-allow-origin")) == (403, None)


@pytest.mark.parametrize("origin", ["*", "null", "shop.example", "https://*.example", "https://shop.example/chat", ""])
def test_an_origin_must_name_one_site(origin):
    with pytest.raises(InvalidInput, match="pass one site's scheme"):
        guard.checked_origin(origin)
