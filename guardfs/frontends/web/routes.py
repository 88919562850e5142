"""The page's addresses. A view is a piece of HTML, and so is the reply to a confirmation."""

import os
import time
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl, urlencode

import jinja2
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from guardfs.base import places
from guardfs.base.errors import GuardfsError
from guardfs.base.language import language, tr
from guardfs.base.paths import is_within
from guardfs.base.text import printable, printable_lines
from guardfs.frontends import review_text
from guardfs.frontends.web import actions, views
from guardfs.frontends.web.retranslation import retranslated
from guardfs.hints import answers, labels

_FOLDER = os.path.dirname(__file__)
_VIEWS: dict[str, Callable[..., views.Values]] = {
    name: getattr(views, name)
    for name in ("questions", "grants", "runs", "run", "decisions", "timeline", "changes", "files", "file_diff")
}


def _as_text(value: object) -> object:
    """Control characters and bytes that are not UTF-8 are spelled out. Markup has been through here already."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _from_home(path: str) -> str:
    return "~" + path.removeprefix(places.home()) if is_within(path, places.home()) else path


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(f"{_FOLDER}/templates"), autoescape=True, finalize=_as_text, trim_blocks=True
)
_templates.globals |= {
    "tr": tr,
    "labels": labels,
    "answers": answers,
    "words": review_text,
    "retranslated": retranslated,
    "language": language,
    "home": _from_home,
    "clock": lambda moment, form="%H:%M:%S": time.strftime(form, time.localtime(moment)),
    "query": lambda **fields: urlencode(fields, errors="surrogateescape"),
}


def application(news: Callable[[Request], Awaitable[Response]]) -> Starlette:
    routes = [
        Route("/", _page),
        Route("/news", news),
        Route("/view/{name}", _view),
        Route("/progress", _progress),
        Route("/action/{name}", _action, methods=["POST"]),
        Route("/confirm/{name}", _confirm, methods=["POST"]),
        Mount("/static", StaticFiles(directory=f"{_FOLDER}/static")),
    ]
    return Starlette(
        routes=routes,
        exception_handlers=dict.fromkeys((GuardfsError, OSError, LookupError, TypeError, ValueError), _failure),
    )


def _failure(request: Request, error: Exception) -> Response:
    is_worded = isinstance(error, GuardfsError | OSError)
    return PlainTextResponse(
        printable_lines(retranslated(str(error))) if is_worded else tr("There is no such page."), 400
    )


def _fields(query: bytes) -> dict[str, str]:
    return dict(parse_qsl(query.decode("ascii"), errors="surrogateescape"))


def _page(request: Request) -> Response:
    language.cache_clear()  # `guardfs lang` may have changed it
    return _html("page", {})


def _view(request: Request) -> Response:
    name = request.path_params["name"]
    return _html(name, _VIEWS[name](**_fields(request.scope["query_string"])))


def _progress(request: Request) -> Response:
    return PlainTextResponse(views.progress(_fields(request.scope["query_string"]).get("session")))


async def _action(request: Request) -> Response:
    await run_in_threadpool(actions.act, request.path_params["name"], _fields(await request.body()))
    return PlainTextResponse("")


async def _confirm(request: Request) -> Response:
    values = await run_in_threadpool(actions.confirm, request.path_params["name"], _fields(await request.body()))
    return _html("confirmation", values)


def _html(name: str, values: views.Values) -> Response:
    return HTMLResponse(_templates.get_template(f"{name}.html").render(values))
