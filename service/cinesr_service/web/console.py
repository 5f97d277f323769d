"""The console's pages."""

import logging
from typing import Annotated, Any
from urllib.parse import parse_qs, urlencode

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from cinesr.errors import CinesrError
from cinesr.node.delivery.queue import RequestKind, record_contact
from cinesr.node.jobs.states import Action
from cinesr.node.monitoring import health
from cinesr.node.studies import detail, listing
from cinesr_service.fetch import run as fetching
from cinesr_service.scu import links
from cinesr_service.web import api
from cinesr_service.web.auth import Actor, ThisNode, ask_to_log_in, user_name
from cinesr_service.web.rendering import page

router = APIRouter()
log = logging.getLogger("cinesr.console")


@router.get("/")
def studies(request: Request, node: ThisNode, filters: api.Filters) -> Response:
    def link(**changes: Any) -> str:
        changed = filters.model_copy(update={"offset": 0} | changes)
        return "/?" + urlencode(changed.model_dump(exclude_defaults=True))

    values = {
        "found": listing.list_studies(node, **dict(filters)),
        "filters": filters,
        "link": link,
        "counts": listing.count_unfinished(node),
        "problems": health.why_not_ready(node),
        "destinations": health.destinations(node),
    }
    return page(request, "studies", values)


@router.get("/studies/{study_id}")
def study(request: Request, node: ThisNode, study_id: int, job: int | None = None) -> Response:
    """A study's page, which plays the stack of `job`, or else the first."""
    found = detail.show_study(node, study_id)
    places = (at for at, stack in enumerate(found.study.stacks) if job in stack.job_ids)
    values = vars(found) | {"chosen": next(places, 0), "job_id": job, "all_actions": list(Action)}
    return page(request, "study", values)


@router.get("/jobs/{job_id}")
def job(node: ThisNode, job_id: int) -> Response:
    return RedirectResponse(f"/studies/{detail.study_of_job(node, job_id)}?job={job_id}", 303)


@router.post("/jobs/{job_id}/{action}")
def act_on_job(
    node: ThisNode, job_id: int, action: Action, actor: Actor, hold: api.Holds = None
) -> Response:
    api.act_on_job(node, job_id, action, actor, hold=hold)
    return job(node, job_id)


@router.get("/status")
def status(request: Request, node: ThisNode) -> Response:
    values = {
        "problems": health.why_not_ready(node),
        "destinations": health.destinations(node),
        "workers": health.live_workers(node),
        "backlog": health.backlog(node),
        "disk": node.spool.disk(),
    }
    return page(request, "status", values)


@router.post("/status")
def test_destination(node: ThisNode, echo: str, actor: Actor) -> Response:
    """Echoes a destination. The result becomes its state, so that the page has only one to show."""
    destination = next((d for d in node.settings.all_destinations if d.name == echo), None)
    if destination is None:
        raise HTTPException(404, "No destination has that name.")
    fault = ""
    try:
        links.echo(node.settings, destination)
    except CinesrError as error:
        fault = str(error)
    record_contact(node, echo, RequestKind.ECHO, fault)
    log.info("Connection test by %s. %s: %s", actor, echo, fault or "It answers.")
    return RedirectResponse("/status", 303)


@router.get("/fetch")
def fetch_form(request: Request, accession: str = "") -> Response:
    return page(request, "fetch", {"accession": accession, "summary": None})


async def _posted_accession(request: Request) -> str:
    return parse_qs((await request.body()).decode(errors="replace")).get("accession", [""])[0]


@router.post("/fetch")
def fetch(
    request: Request,
    node: ThisNode,
    actor: Actor,
    accession: Annotated[str, Depends(_posted_accession)],
) -> Response:
    log.info("A fetch from the PACS was asked for by %s.", actor)
    try:
        outcomes = fetching.fetch_accession(node.settings, accession)
        summary = fetching.summary(outcomes)
    except CinesrError as error:
        outcomes, summary = [], str(error)
    values = {"accession": accession.strip(), "summary": summary, "outcomes": outcomes}
    return page(request, "fetch", values | {"succeeded": fetching.succeeded(outcomes)})


@router.get("/logout")
def log_out(request: Request, name: str) -> Response:
    """Logs a user out by refusing the login, as only then does a browser forget it."""
    if name == user_name(request):
        raise ask_to_log_in("You are logged out.")
    return RedirectResponse("/", 303)
