"""Who may see studies, and from which page they may act on them."""

import base64
import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from cinesr.node import Node
from cinesr.node.settings.peers import is_loopback

API_PREFIX = "/api"


def _node(request: Request) -> Node:
    node: Node = request.app.state.node
    return node


ThisNode = Annotated[Node, Depends(_node)]


def authenticate(request: Request, node: ThisNode) -> str:
    """Refuses the request, or returns how its actions are signed in a job's timeline."""
    name, password = _login(request)
    if expected := node.settings.http_password:
        is_right = secrets.compare_digest(password, expected.get_secret_value().encode())
        script_reads = request.method == "GET" and request.url.path.startswith(API_PREFIX)
        if not (is_right and (name or script_reads)):
            raise ask_to_log_in("Give your own name and the console's password.")
    # A page that rebinds its DNS name to 127.0.0.1 still sends that name as Host. A password
    # stops it too, as browsers give one only to the name for which it was typed.
    elif not is_loopback(request.url.hostname or ""):
        raise HTTPException(403, "Without http_password the console answers only as localhost.")
    if request.method != "GET" and _is_cross_site(request):
        raise HTTPException(403, "Another site may not act on this node.")
    return f"{name} at the console" if name else "the console"


Actor = Annotated[str, Depends(authenticate)]


def ask_to_log_in(cause: str) -> HTTPException:
    return HTTPException(401, cause, {"WWW-Authenticate": 'Basic realm="cinesr", charset="UTF-8"'})


def user_name(request: Request) -> str | None:
    return _login(request)[0] or None


def _login(request: Request) -> tuple[str, bytes]:
    """The name and password of HTTP Basic. FastAPI's own refuses any that is not ASCII."""
    encoded = request.headers.get("authorization", "").partition(" ")[2]
    try:
        name, _, password = base64.b64decode(encoded).partition(b":")
    except ValueError:
        return "", b""
    return "".join(filter(str.isprintable, name.decode(errors="replace"))).strip()[:40], password


def _is_cross_site(request: Request) -> bool:
    """Whether a request comes from another site's page.

    A browser always says where a POST comes from. A script does not, and cannot be lured.
    """
    if site := request.headers.get("sec-fetch-site"):  # sent only over HTTPS and to localhost
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
