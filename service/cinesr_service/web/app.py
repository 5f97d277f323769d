"""Puts the routes together, and turns an expected error into a page or into JSON."""

from collections.abc import Awaitable, Callable

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from cinesr.errors import CinesrError
from cinesr.node import Node
from cinesr.node.errors import UnavailableError, UnknownJobError, UnknownStudyError
from cinesr_service.web import api, console, monitoring
from cinesr_service.web.auth import authenticate
from cinesr_service.web.rendering import page

_HEADERS = {
    "Cache-Control": "no-store",  # pages name patients
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_STATUS: dict[type, int] = {UnknownJobError: 404, UnknownStudyError: 404, UnavailableError: 503}


def create_app(node: Node) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its pages would load scripts from the internet
    app.state.node = node
    app.include_router(monitoring.router)  # nothing of any patient, so open to probes
    app.include_router(api.router, dependencies=[Depends(authenticate)])
    app.include_router(console.router, dependencies=[Depends(authenticate)])
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    app.middleware("http")(_add_headers)
    for kind in (CinesrError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    return app


async def _add_headers(
    request: Request, respond: Callable[[Request], Awaitable[Response]]
) -> Response:
    response = await respond(request)
    response.headers.update(_HEADERS)
    return response


def _explain(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, cause, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        status, cause = 400, f"The value of {fault['loc'][-1]} is malformed. {fault['msg']}."
    else:
        status = _STATUS.get(type(error), 400 if request.method == "GET" else 409)
        cause = str(error)
    if request.url.path.startswith(api.router.prefix):
        return JSONResponse({"detail": cause}, status, headers)
    return page(request, "error", {"cause": cause, "status": status}, status, headers)
