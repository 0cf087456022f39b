import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_examples_run(page, generated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generated.events[:1500].write_csv("checkins.csv")
    generated.events[1500:1600].write_csv("today.csv")
    generated.items.write_csv("venues.csv")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S)), {})
    assert {*tmp_path.glob("*.ww"), *tmp_path.glob("*.html")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
