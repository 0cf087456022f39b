"""Writing a page, and the files that go beside it."""

from pathlib import Path
from typing import Any

import jinja2

from whenwhere.reporting.tables import Rows, latex, markdown
from whenwhere.util.files import replacing


def beside(page: Path, ending: str) -> Path:
    return page.with_name(f"{page.stem}-{ending}")


def write_page(page: Path, template: str, **values: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("whenwhere.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    _write(page, templates.get_template(template).render(**values))


def write_rows(rows: Rows, page: Path, name: str) -> None:
    _write(beside(page, f"{name}.md"), markdown(rows))
    _write(beside(page, f"{name}.tex"), latex(rows))


def _write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
