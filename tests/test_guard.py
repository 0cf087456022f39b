"""Who may ask what, against real servers."""

import re
import shutil

import pytest
from servers import servers

FULL, READ = "the full secret token", "the secret token for lists"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def server(saved, tmp_path_factory):
    model = shutil.copy(saved("most-used")[0], tmp_path_factory.mktemp("guarded") / "model.ww")
    with servers() as start:
        yield start(model, "--token", FULL, "--workers", "2", env={"WHENWHERE_READ_TOKEN": READ})


def test_each_token_reaches_only_its_routes(server):
    paths = server.get("/openapi.json").json()["paths"]
    routes = {(method.upper(), path) for path in paths for method in paths[path]}
    routes |= {("GET", "/overview"), ("POST", "/overview/items"), ("GET", "/not-made-yet")}
    assert len(routes) >= 14

    def reached(token, refusal):
        return {
            (method, path)
            for method, path in routes
            if server.request(
                method, re.sub(r"\{.*", "nobody", path), headers=bearer(token)
            ).status_code
            != refusal
        }

    assert reached("a wrong token", 401) == reached(READ[:-1], 401) == {("GET", "/health")}
    assert reached(READ, 403) == {
        ("GET", "/health"),
        ("GET", "/recommend"),
        ("POST", "/recommend"),
        ("GET", "/similar"),
    }
    assert reached(FULL, 401) == reached(FULL, 403) == routes
    assert server.get("/recommend").headers["WWW-Authenticate"] == "Bearer"


def test_the_read_token_gets_the_same_lists_without_what_tells_a_history(server):
    def asked(token, **query):
        headers = bearer(token)
        return [
            server.get("/recommend", params=query, headers=headers),
            server.post("/recommend", json=query, headers=headers),
            server.post("/recommend", json=[{"user": "u2"}, query], headers=headers),
        ]

    full = asked(FULL, user="u1")[0].json()["items"]
    assert full[0]["reason"] == "used before"
    bare = {"items": [{"item": row["item"], "score": row["score"]} for row in full]}
    got, posted, batch = (reply.json() for reply in asked(READ, user="u1"))
    assert got == posted == batch[1] == bare
    for token, status in ((FULL, 200), (READ, 403)):
        replies = asked(token, user="u1", repeats="only")
        assert [reply.status_code for reply in replies] == [status] * 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host", "0.0.0.0"], "Set a secret in WHENWHERE_TOKEN"),
        (["--read-token", READ], "needs a full token"),
        (["--token", FULL, "--read-token", "short"], "read token must have at least 16"),
        (["--token", FULL, "--read-token", FULL], "must differ"),
    ],
)
def test_unsafe_tokens_stop_the_start(flags, message, cli, saved):
    assert message in cli("serve", saved("popular")[0], *flags, status=2).stderr


def test_other_sites_and_oversized_requests_are_refused(saved, tmp_path):
    with servers() as start:
        server = start(shutil.copy(saved("popular")[0], tmp_path / "model.ww"))
        event = [{"user": "new", "item": "v1"}]
        for headers in (
            {"Origin": "https://other.example"},
            {"Host": "other.example"},
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert server.post("/events", json=event, headers=headers).status_code == 403
            assert server.get("/recommend", headers=headers).status_code == 403
        assert server.get("/users/new").status_code == 404
        assert server.post("/events", content=b" " * 9 * 2**20).status_code == 413
        assert server.post("/events", content=iter([b" " * 2**20] * 9)).status_code == 413
        assert server.get("/recommend?user=" + "u" * 40_000).status_code == 414
