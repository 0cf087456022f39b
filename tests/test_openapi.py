"""The API's description, and the page that sends requests from it."""

import json
import shutil

import pytest
from playwright.sync_api import expect
from servers import servers

TOKEN = "the full secret token"


@pytest.fixture(scope="module")
def server(saved, tmp_path_factory):
    model = shutil.copy(saved("most-used")[0], tmp_path_factory.mktemp("api") / "model.ww")
    with servers() as start:
        yield start(model, "--token", TOKEN)


@pytest.fixture(scope="module")
def api(server):
    return server.get("/openapi.json").json()


def operations(api):
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


def forms(api, schema):
    """The schema, and each that it refers to, allows or holds a list of."""
    if "$ref" in schema:
        schema = api["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    yield schema
    for part in schema.get("anyOf", []) + ([schema["items"]] if "items" in schema else []):
        yield from forms(api, part)


def test_every_parameter_and_body_field_has_a_type_a_description_and_an_example(api):
    fields = {}
    for method, path, operation in operations(api):
        for parameter in operation.get("parameters", []):
            fields[method, path, parameter["name"]] = parameter["schema"] | parameter
        for content in operation.get("requestBody", {}).get("content", {}).values():
            assert "example" in content, (method, path)
            for form in forms(api, content["schema"]):
                for name, field in form.get("properties", {}).items():
                    fields[method, path, name] = field
    assert {("POST", "/events", "lat"), ("GET", "/recommend", "where")} < fields.keys()
    gaps = [
        (*key, need)
        for key, field in fields.items()
        for need, met in {
            "type": any("type" in form for form in forms(api, field)),
            "description": field.get("description", "").partition("Example:")[0].strip(),
            "example": field.get("examples") or "example" in field,
        }.items()
        if not met
    ]
    assert gaps == []


def test_every_route_describes_itself_its_replies_and_its_token(api, server):
    assert api["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    for method, path, operation in operations(api):
        assert operation["description"], path
        for status, reply in operation["responses"].items():
            (content,) = reply["content"].values()
            assert any("type" in form for form in forms(api, content["schema"])), (path, status)
        needs_token = server.request(method, path).status_code == 401
        assert needs_token == ("security" in operation) == ("401" in operation["responses"])


def test_every_example_of_a_body_works(api, server):
    sent = []
    for method, path, operation in operations(api):
        if "requestBody" in operation:
            reply = server.request(
                method,
                path.replace("{item}", "v7"),
                json=operation["requestBody"]["content"]["application/json"]["example"],
                headers={"Authorization": f"Bearer {TOKEN}"},
            )
            assert reply.status_code == 200, (path, reply.text)
            sent.append(path)
    assert len(sent) >= 3


def test_swagger_sends_requests_with_the_token_and_loads_nothing_from_outside(server, browser):
    page, fetched, complaints = browser.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
    page.goto(f"{server.base_url}/docs")
    page.click("button.authorize")
    page.locator(".auth-container", has_text="WHENWHERE_TOKEN").locator("input").fill(TOKEN)
    page.keyboard.press("Enter")
    page.click(".close-modal")

    def execute(method, path):
        block = page.locator(f".opblock-{method}:has([data-path='{path}'])")
        block.locator(".opblock-summary-control").click()
        with page.expect_response(lambda reply: path in reply.url) as caught:
            block.locator("button.execute").click()
        expect(block.locator(".live-responses-table .response-col_status").last).to_have_text("200")
        return json.loads(caught.value.text())

    assert len(execute("get", "/recommend")["items"]) == 10
    assert execute("post", "/events").keys() >= {"stored", "duplicates"}
    assert all(url.startswith((str(server.base_url), "data:")) for url in fetched)
    assert complaints == []
    page.close()
