"""Jobs as JSON. The console's pages take the same filters and actions."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, BeforeValidator
from pydantic_core import to_json

from cinesr.node.jobs import actions, queries
from cinesr.node.tasks.slice_files import view_slice
from cinesr_service.web.auth import Actor, ThisNode
from cinesr_service.web.cine import cine_response

router = APIRouter(prefix="/api")

Action = Literal["retry", "resend", "release", "cancel"]
_Day = Annotated[date | None, BeforeValidator(lambda text: text or None)]  # a form's empty field


class JobFilters(BaseModel):
    search: str = ""
    state: str = ""
    since: _Day = None
    until: _Day = None
    offset: int = 0
    limit: int = 50


Filters = Annotated[JobFilters, Query()]
Holds = Annotated[list[int] | None, Query()]  # those that a release is to lift, if not all


@router.get("/jobs")
def list_jobs(node: ThisNode, filters: Filters) -> Response:
    return _json(queries.list_jobs(node, **dict(filters)))


@router.get("/jobs/{job_id}")
def show_job(node: ThisNode, job_id: int) -> Response:
    return _json(queries.show_job(node, job_id))


@router.post("/jobs/{job_id}/{action}")
def act(node: ThisNode, job_id: int, action: Action, actor: Actor, hold: Holds = None) -> Response:
    options = {"hold_ids": hold} if action == "release" else {}
    getattr(actions, action)(node, job_id, by=actor, **options)
    return show_job(node, job_id)


@router.get("/jobs/{job_id}/slices/{slice_id}")
def cine(node: ThisNode, job_id: int, slice_id: int) -> Response:
    return cine_response(view_slice(node, job_id, slice_id))


def _json(view: object) -> Response:
    return Response(to_json(view), media_type="application/json")
