"""The shape of a policy file. Importing this is slow, so only a cold start does."""

import re
import tomllib
from typing import Annotated, Any, Literal, Self

import bracex
from pydantic import AfterValidator, Field, ValidationError, model_validator

from guardfs.base.errors import PolicyError
from guardfs.base.hosts import parse_pattern
from guardfs.base.language import tr
from guardfs.schema import settings
from guardfs.schema.commands import CommandRule
from guardfs.schema.strict import ONE_OR_MORE, PathText, StrictModel
from guardfs.schema.tools import Tool

MAX_EXPANSIONS = 1000
MAX_GLOB_SEGMENTS = 64
KeyCheck = Literal[
    "mcp-servers", "codex-config", "gemini-login", "pi-login", "pi-settings", "opencode-login", "opencode-config",
    "qwen-login", "qwen-settings", "copilot-config", "cline-providers",
]  # fmt: skip
ContentCheck = Literal["git-config", "git-worktree-config", "git-commondir", "git-file", KeyCheck]
VerdictWord = Literal["allow", "ask", "deny"]


def _expanded(globs: list[str]) -> list[str]:
    if any(re.search(r"\\[\w*]", glob) for glob in globs):  # the backslash would vanish, and the rule match nothing
        raise ValueError(tr("write / between names, since a backslash only escapes a brace or a comma"))
    try:
        expanded = [each for glob in globs for each in bracex.expand(glob, limit=MAX_EXPANSIONS)]
    except (bracex.ExpansionLimitException, RecursionError) as error:
        raise ValueError(tr("its braces stand for over {limit} globs: use wildcards", limit=MAX_EXPANSIONS)) from error
    for glob in expanded:
        if not glob or glob.count("/") > MAX_GLOB_SEGMENTS:
            raise ValueError(tr("a glob needs from 1 to {limit} segments", limit=MAX_GLOB_SEGMENTS))
        if glob.startswith("!") or re.match(r"~[^/]", glob):
            raise ValueError(
                tr("{start} is not supported: write a later rule for an exception, and ~/ for your home", start=glob)
            )
    return expanded


def _regular_expression(pattern: str) -> str:
    try:
        re.compile(pattern.encode())
    except re.error as error:
        raise ValueError(tr("not a regular expression: {cause}", cause=error)) from error
    return pattern


Globs = Annotated[list[PathText], ONE_OR_MORE, Field(min_length=1), AfterValidator(_expanded)]


class PathRule(StrictModel):
    glob: Globs
    read: VerdictWord | None = None
    write: VerdictWord | None = None
    reason: str = ""
    severity: Literal["low", "medium", "high"] | None = None
    override: bool = False
    readers: list[str] = Field(default_factory=list)
    generators: list[str] = Field(default_factory=list)
    contains: Annotated[str, AfterValidator(_regular_expression)] | None = None
    content: ContentCheck | None = None
    files_only: bool = False
    new_only: bool = False
    removal_only: bool = False
    outside_only: bool = False
    rewritable: bool = False
    watch: bool = True
    follow_links: bool = False
    installable: bool = False
    quiet: bool = False
    discard: bool = False

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.read is None and self.write is None:
            raise ValueError(tr("the rule needs `write` or `read`, set to allow, ask or deny"))
        if self.discard and self.write != "deny":
            raise ValueError(tr('`discard` goes with `write = "deny"`'))
        return self


class KeyTable(StrictModel):
    format: Literal["json", "commented-json", "toml"] = "json"
    allow: Globs = Field(default_factory=list)
    ask: Globs = Field(default_factory=list)
    ask_unless_empty: Globs = Field(default_factory=list)
    ask_matching: dict[str, Annotated[str, AfterValidator(_regular_expression)]] = Field(default_factory=dict)


def _host(text: str) -> str:
    if not re.fullmatch(r"\$\w+", text):
        parse_pattern(text)
    return text


class NetworkSettings(StrictModel):
    mode: Literal["open", "ask", "none"] = "ask"


class HostRule(StrictModel):
    name: Annotated[list[Annotated[str, AfterValidator(_host)]], ONE_OR_MORE, Field(min_length=1)]
    connect: Literal["allow", "ask", "deny"]
    reason: str = ""
    quiet: bool = False
    agent_only: bool = False
    first_seconds: Annotated[int, Field(gt=0)] | None = None
    base_urls_in: list[PathText] = Field(default_factory=list)


def _secret_host(text: str) -> str:
    if parse_pattern(text.removeprefix("http://")).host == "*":
        raise ValueError(tr("every host would get the real value. Name its hosts, or use --pass-secret"))
    return text


class SecretTable(StrictModel):
    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
    hosts: Annotated[list[Annotated[str, AfterValidator(_secret_host)]], ONE_OR_MORE, Field(min_length=1)]


class GeneratorTable(StrictModel):
    name: str
    argv: Annotated[list[PathText], Field(min_length=1)]


class ProjectFile(StrictModel):
    """All that a workspace's `.guardfs.toml` may hold."""

    version: Literal[1] = 1
    path: list[PathRule] = Field(default_factory=list)
    command: list[CommandRule] = Field(default_factory=list)
    host: list[HostRule] = Field(default_factory=list)
    secret: list[SecretTable] = Field(default_factory=list)
    network: NetworkSettings | None = None
    generator: list[GeneratorTable] = Field(default_factory=list)
    tool: list[Tool] = Field(default_factory=list)

    @model_validator(mode="after")
    def _generators_exist(self) -> Self:
        declared = {generator.name for generator in self.generator} | {tool.name for tool in self.tool}
        for name in (name for rule in self.path for name in rule.generators if name not in declared):
            raise ValueError(
                tr(
                    "a [[path]] names the generator {name}, which no [[generator]] in this file declares",
                    name=repr(name),
                )
            )
        return self


class PolicyFile(ProjectFile):
    sandbox: settings.SandboxSettings | None = None
    agent: dict[str, settings.AgentSettings] = Field(default_factory=dict)
    keys: dict[KeyCheck, KeyTable] = Field(default_factory=dict)
    model: settings.ModelSettings | None = None
    log: settings.StoreSettings | None = None
    undo: settings.StoreSettings | None = None
    checkpoints: settings.CheckpointSettings | None = None
    limits: settings.LimitSettings | None = None
    watch: settings.WatchSettings | None = None
    mount: list[settings.StandingMount] = Field(default_factory=list)


def validated(source: str, raw: bytes, project: bool) -> dict[str, Any]:
    """The file's content as plain data, with only the keys that it sets."""
    try:
        parsed = tomllib.loads(raw.decode("utf-8-sig"))
        model = (ProjectFile if project else PolicyFile).model_validate(parsed)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise PolicyError(
            tr("{source}: line {line} is not UTF-8. Save the file as UTF-8.", source=source, line=line)
        ) from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise PolicyError(tr("{source}: not valid TOML: {cause}.", source=source, cause=error)) from error
    except ValidationError as error:
        problems = [_problem(details, project) for details in error.errors()[:10]]
        raise PolicyError("\n".join(f"{source}: {problem}." for problem in problems)) from error
    return model.model_dump(mode="json", exclude_unset=True, by_alias=True)


def _problem(details: Any, project: bool) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in details["loc"]).lstrip(".")
    if details["type"] == "extra_forbidden":
        if project and key in PolicyFile.model_fields:
            return tr("`{key}` cannot be set by a project. Move it to your own policy file", key=key)
        return tr("unknown key `{key}`. Correct its spelling or remove it", key=key)
    if details["type"] == "list_type" and len(details["loc"]) == 1:
        return tr("`{key}` is a list of tables. Start each with [[{name}]], in double brackets", key=key, name=key)
    if details["type"] == "model_type" and len(details["loc"]) == 1:
        return tr("`{key}` is one table. Start it with [{name}], in single brackets", key=key, name=key)
    cause = _demand(details["type"], details.get("ctx", {})) or details["msg"].removeprefix("Value error, ")
    if isinstance(details["input"], str | int | float):
        cause += tr(", not {value}", value=f"{details['input']!r:.80}")
    return f"`{key}`: {cause}" if key else str(cause)


def _demand(kind: str, context: dict[str, Any]) -> str | None:
    """What a value must be, for each kind of error that pydantic finds in these tables. It knows only English."""
    bound = str(next(iter(context.values()), ""))
    return {
        "missing": tr("is missing"),
        "string_type": tr("must be text in quotes"),
        "int_type": tr("must be a whole number"),
        "bool_type": tr("must be true or false"),
        "list_type": tr("must be a list in square brackets"),
        "greater_than": tr("must be above {bound}", bound=bound),
        "greater_than_equal": tr("must be at least {bound}", bound=bound),
        "less_than_equal": tr("must be at most {bound}", bound=bound),
        "string_too_long": tr("must have at most {bound} characters", bound=bound),
        "string_pattern_mismatch": tr("must match the pattern {pattern}", pattern=bound),
        **dict.fromkeys(("float_type", "finite_number"), tr("must be a number")),
        **dict.fromkeys(("dict_type", "model_type"), tr("must be a table")),
        **dict.fromkeys(("too_short", "string_too_short"), tr("must not be empty")),
        **dict.fromkeys(("literal_error", "enum"), tr("must be {names}", names=bound.replace(" or ", tr(" or ")))),
    }.get(kind)
