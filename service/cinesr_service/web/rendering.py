"""Rendering the templates. Everything that they print is escaped."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from importlib.metadata import version
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic_core import to_json

from cinesr.node.studies.verdicts import counted
from cinesr_service.web.auth import user_name


def _when(moment: datetime) -> str:
    local = moment.astimezone()
    day = "Today" if local.date() == date.today() else local.date().isoformat()
    return f"{day} {local:%H:%M:%S}"


def _json(view: object) -> str:
    return to_json(view).decode()


def _person(name: str) -> str:
    """Family^Given^Middle, of PS3.5 section 6.2.1, as Family, Given Middle."""
    family, _, rest = name.strip("=").partition("=")[0].partition("^")
    return f"{family}, {rest.replace('^', ' ')}".strip(", ")


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(when=_when, counted=counted, person=_person, json=_json)
_templates.globals["version"] = version("cinesr")


def page(
    request: Request,
    name: str,
    values: Mapping[str, Any],
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> HTMLResponse:
    html = _templates.get_template(f"{name}.html").render(
        values,
        page=name,
        user=None if status in (401, 403) else user_name(request),
        settings=request.app.state.node.settings,
        time_zone=datetime.now(UTC).astimezone().tzname(),
    )
    return HTMLResponse(html, status, headers)
