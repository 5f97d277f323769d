"""The console's pages."""

import logging
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from cinesr.errors import CinesrError
from cinesr.node.jobs import queries
from cinesr.node.jobs.states import JobState
from cinesr.node.monitoring import health
from cinesr_service.scu import links
from cinesr_service.web import api
from cinesr_service.web.auth import Actor, ThisNode
from cinesr_service.web.rendering import page

router = APIRouter()
log = logging.getLogger("cinesr.console")


@router.get("/")
def jobs(request: Request, node: ThisNode, filters: api.Filters) -> Response:
    def link(**changes: Any) -> str:
        changed = filters.model_copy(update={"offset": 0} | changes)
        return "/?" + urlencode(changed.model_dump(exclude_defaults=True))

    values = {
        "found": queries.list_jobs(node, **dict(filters)),
        "filters": filters,
        "link": link,
        "states": list(JobState),
        "backlog": health.backlog(node),
        "problems": health.why_not_ready(node),
        "destinations": health.destinations(node),
    }
    return page(request, "jobs", values)


@router.get("/jobs/{job_id}")
def job(request: Request, node: ThisNode, job_id: int) -> Response:
    return page(request, "job", vars(queries.show_job(node, job_id)))


@router.post("/jobs/{job_id}/{action}")
def act(
    node: ThisNode, job_id: int, action: api.Action, actor: Actor, hold: api.Holds = None
) -> Response:
    api.act(node, job_id, action, actor, hold)
    return RedirectResponse(f"/jobs/{job_id}", 303)


@router.get("/status")
def status(request: Request, node: ThisNode) -> Response:
    return _status_page(request, node, tested=None)


@router.post("/status")
def test_destination(request: Request, node: ThisNode, echo: str, actor: Actor) -> Response:
    destination = next((d for d in node.settings.all_destinations if d.name == echo), None)
    if destination is None:
        raise HTTPException(404, "No destination has that name.")
    try:
        links.echo(node.settings, destination)
        tested = ("good", f"{echo} answered at {destination.location}.")
    except CinesrError as error:
        tested = ("bad", f"{echo}: {error}")
    log.info("Connection test by %s. %s", actor, tested[1])
    return _status_page(request, node, tested)


def _status_page(request: Request, node: ThisNode, tested: tuple[str, str] | None) -> Response:
    values = {
        "tested": tested,
        "problems": health.why_not_ready(node),
        "destinations": health.destinations(node),
        "workers": health.live_workers(node),
        "backlog": health.backlog(node),
        "disk": node.spool.disk(),
    }
    return page(request, "status", values)
