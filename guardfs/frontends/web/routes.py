"""The page's addresses. A view is a piece of HTML, and an action is one of guardfs's own commands or requests."""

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

from guardfs.base import client, places
from guardfs.base.errors import GuardfsError, UsageError
from guardfs.base.language import language, tr
from guardfs.base.paths import is_within
from guardfs.base.programs import run_program
from guardfs.base.text import printable, printable_lines
from guardfs.frontends.web import views
from guardfs.hints import labels
from guardfs.hooks.agent_folders import own_program

_FOLDER = os.path.dirname(__file__)
_ACTION_SECONDS = 3600
_VIEWS: dict[str, Callable[..., views.Values]] = {
    view.__name__: view
    for view in (views.questions, views.runs, views.run, views.changes, views.file_diff, views.grants)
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
    "language": language,
    "home": _from_home,
    "clock": lambda moment, form="%H:%M:%S": time.strftime(form, time.localtime(moment)),
    "query": lambda **fields: urlencode(fields, errors="surrogateescape"),
}


def application(news: Callable[[Request], Awaitable[Response]]) -> Starlette:
    routes = [
        Route("/", lambda request: HTMLResponse(_templates.get_template("page.html").render())),
        Route("/news", news),
        Route("/view/{name}", _view),
        Route("/action/{name}", _action, methods=["POST"]),
        Mount("/static", StaticFiles(directory=f"{_FOLDER}/static")),
    ]
    return Starlette(
        routes=routes,
        exception_handlers=dict.fromkeys((GuardfsError, OSError, LookupError, TypeError, ValueError), _failure),
    )


def _failure(request: Request, error: Exception) -> Response:
    is_worded = isinstance(error, GuardfsError | OSError)
    return PlainTextResponse(printable_lines(str(error)) if is_worded else tr("There is no such page."), 400)


def _fields(query: bytes) -> dict[str, str]:
    return dict(parse_qsl(query.decode("ascii"), errors="surrogateescape"))


def _view(request: Request) -> Response:
    name = request.path_params["name"]
    values = _VIEWS[name](**_fields(request.scope["query_string"]))
    return HTMLResponse(_templates.get_template(f"{name}.html").render(values))


async def _action(request: Request) -> Response:
    text = await run_in_threadpool(_act, request.path_params["name"], _fields(await request.body()))
    return PlainTextResponse(printable_lines(text))


def _act(name: str, fields: dict[str, str]) -> str:
    """With the field `preview`, a rewind or an undo only says what it would do."""
    match name:
        case "approve" | "deny":
            message = {key: fields[key] for key in ("id", "scope", "reason") if key in fields}
            if (session := client.session_of(fields["id"])) not in client.sessions():
                raise UsageError(tr("No question {id} is waiting. `guardfs pending` lists them.", id=fields["id"]))
            request = message | {"type": name, "approver": "web", "similar": "similar" in fields}
            client.request(client.control_socket(session), request)
            return ""
        case "revoke":
            return _own_command("revoke", "--", fields["id"])
        case "language":
            _own_command("lang", "--", fields["language"])
            language.cache_clear()
            return ""
        case "rewind":
            paths = [f"--path={fields['path']}"] if "path" in fields else []
            mode = "--dry-run" if "preview" in fields else "--yes"
            return _own_command("rewind", mode, *paths, "--", fields["id"], cwd=fields["workspace"])
        case "undo":
            command = ("diff", "--stat") if "preview" in fields else ("undo", "--yes")
            return _own_command(*command, f"--session={fields['session']}")
    raise LookupError(name)


def _own_command(*arguments: str, cwd: str = "/") -> str:
    done = run_program([*own_program(), *arguments], os.environ, _ACTION_SECONDS, cwd=cwd)
    text = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode and not done.stdout:
        raise UsageError(text.removeprefix("guardfs: "))
    return text
