"""Studies and jobs as JSON. The console's pages take the same filters, and act through it."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, BeforeValidator
from pydantic_core import to_json

from cinesr.node.jobs import actions as job_actions
from cinesr.node.jobs import queries
from cinesr.node.jobs.states import Action
from cinesr.node.studies import actions, detail, listing
from cinesr.node.tasks.slice_files import view_slice
from cinesr_service.web.auth import API_PREFIX, Actor, ThisNode
from cinesr_service.web.cine import cine_response

router = APIRouter(prefix=API_PREFIX)

_Day = Annotated[date | None, BeforeValidator(lambda text: text or None)]  # a form's empty field


class StudyFilters(BaseModel):
    search: str = ""
    state: str = ""
    since: _Day = None
    until: _Day = None
    offset: int = 0
    limit: int = 50


class JobFilters(StudyFilters):
    model: str = ""


Filters = Annotated[StudyFilters, Query()]
Holds = Annotated[list[int] | None, Query()]  # those that a release is to lift, if not all


@router.get("/studies")
def list_studies(node: ThisNode, filters: Filters) -> Response:
    return _json(listing.list_studies(node, **dict(filters)))


@router.get("/studies/{study_id}")
def show_study(node: ThisNode, study_id: int) -> Response:
    return _json(detail.show_study(node, study_id))


@router.post("/studies/{study_id}/{action}")
def act_on_study(
    node: ThisNode,
    study_id: int,
    action: Action,
    actor: Actor,
    stack: int | None = None,
    destination: str | None = None,
    hold: Holds = None,
) -> Response:
    actions.act(node, study_id, action, actor, actions.Scope(stack, destination or None), hold)
    return show_study(node, study_id)


@router.get("/jobs")
def list_jobs(node: ThisNode, filters: Annotated[JobFilters, Query()]) -> Response:
    return _json(queries.list_jobs(node, **dict(filters)))


@router.get("/jobs/{job_id}")
def show_job(node: ThisNode, job_id: int) -> Response:
    return _json(queries.show_job(node, job_id))


@router.post("/jobs/{job_id}/{action}")
def act_on_job(
    node: ThisNode,
    job_id: int,
    action: Action,
    actor: Actor,
    destination: str | None = None,
    hold: Holds = None,
) -> Response:
    options: dict[str, Any] = {"hold_ids": hold} if action == Action.RELEASE else {}
    if destination:
        actions.check_takes_destination(action)
        options["destination"] = destination
    getattr(job_actions, action)(node, job_id, by=actor, **options)
    return show_job(node, job_id)


@router.get("/jobs/{job_id}/slices/{slice_id}")
def cine(
    node: ThisNode, job_id: int, slice_id: int, first: int = 0, framing: bool = False
) -> Response:
    return cine_response(view_slice(node, job_id, slice_id), first, framing=framing)


def _json(view: object) -> Response:
    return Response(to_json(view), media_type="application/json")
