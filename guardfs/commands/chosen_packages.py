"""The packages that may run with no question, because the project or the person chose them.

Each test rests on something that the agent cannot arrange: a copy that is installed, so that nothing is downloaded,
a manifest from before the run, or a settings file that it cannot write unasked.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from guardfs.base import places
from guardfs.base.paths import is_within_any, lineage
from guardfs.base.terms import Verdict
from guardfs.commands.calls import Call
from guardfs.commands.disk import Disk
from guardfs.commands.package_runs import Package, packages_run
from guardfs.commands.programs import PACKAGE_RUNNERS, program_name
from guardfs.commands.shell.values import is_known
from guardfs.core.policy.verdicts import Policy

_MAX_FILE_BYTES = 64 << 20
_MAX_SERVER_WORDS = 200
_SERVER_TABLES = ("mcpServers", "mcp_servers", "mcp")
_PROJECT_SETTINGS = (
    ".mcp.json .codex/config.toml .gemini/settings.json .cursor/mcp.json .pi/mcp.json opencode.json opencode.jsonc"
    " .qwen/settings.json .github/mcp.json"
)
# A variable that moves an agent's folder, that folder in the home, and patterns for its files that name servers.
_USER_SETTINGS = (
    ("CLAUDE_CONFIG_DIR", "", ".claude.json"),
    ("CLAUDE_CONFIG_DIR", ".claude", "plugins/cache/*/*"),
    ("CODEX_HOME", ".codex", "config.toml"),
    ("GEMINI_CLI_HOME", "", ".gemini/settings.json .gemini/extensions/*/gemini-extension.json"),
    ("PI_CODING_AGENT_DIR", ".pi/agent", "mcp.json"),
    ("XDG_CONFIG_HOME", ".config", "opencode/opencode.json*"),
    ("OPENCODE_CONFIG_DIR", ".config/opencode", "opencode.json*"),
    ("QWEN_HOME", ".qwen", "settings.json extensions/*/qwen-extension.json"),
    ("COPILOT_HOME", ".copilot", "mcp-config.json"),
    ("CLINE_DIR", ".cline", "data/settings/cline_mcp_settings.json"),
    ("", ".cursor", "mcp.json"),
)
_JSON_COMMENT = r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*(?:[^*]|\*(?!/))*+(?:\*/)?|,(?=\s*+[}\]])'


class ChosenPackages:
    """`command` is how the person started the agent."""

    def __init__(self, policy: Policy, disk: Disk, command: Sequence[str] = ()) -> None:
        self._policy, self._disk, self._command = policy, disk, command

    def covers(self, packages: list[Package], call: Call, at_gate: bool) -> bool:
        left = [each for each in packages if not self._belongs_to_project(each, call, at_gate)]
        if not left:
            return True
        configured = {each.identity for command in (self._command, *self._servers()) for each in _packages_in(command)}
        return all(each.identity in configured for each in left)

    def _belongs_to_project(self, package: Package, call: Call, at_gate: bool) -> bool:
        folders = list(lineage(self._disk.real_path(call.cwd))) if is_known(call.cwd) else []
        if package.prefers_installed:
            if any(self._is_installed(package, f"{folder}/node_modules") for folder in folders):
                return True
            is_plain = re.fullmatch(r"(?:@[\w.-]+/)?[\w.-]+", package.spec)
            has_project = any(self._disk.exists(f"{folder}/package.json") for folder in folders)
            if is_plain and not (at_gate or package.expects_download or has_project or package.source):
                return True  # The line may yet make its project, or move into it. The gate sees what is there by then.
        if package.source or not is_known(package.spec):
            return False
        return any(
            name == package.name and package.version in ("", version)
            for folder in folders
            if is_within_any(folder, self._policy.workspaces) and "node_modules" not in folder.split("/")
            for name, version in self._dependencies(package.ecosystem, folder)
        )

    def _is_installed(self, package: Package, modules: str) -> bool:
        if not package.version and "/" not in package.name and self._disk.exists(f"{modules}/.bin/{package.name}"):
            return True
        manifest = self._document(f"{modules}/{package.name}/package.json")
        return manifest.get("name") == package.name and package.version in ("", manifest.get("version"))

    def _dependencies(self, ecosystem: str, folder: str) -> Iterator[tuple[str, str]]:
        """The names and versions in a folder's manifests, leaving out a manifest that has changed during the run."""
        if ecosystem == "npm" and self._disk.predates_run(path := f"{folder}/package.json"):
            manifest = self._document(path)
            for key in ("dependencies", "devDependencies", "optionalDependencies"):
                # One that comes from git or a folder is not the registry's package of that name.
                yield from (each for each in _table(manifest, key).items() if not re.search("[:/]", str(each[1])))
        if ecosystem != "python":
            return
        requirements: list[Any] = []
        if self._disk.predates_run(path := f"{folder}/pyproject.toml"):
            manifest = self._document(path)
            project, poetry = _table(manifest, "project"), _table(manifest, "tool", "poetry")
            lists = [project.get("dependencies"), _table(manifest, "tool", "uv").get("dev-dependencies")]
            lists += [
                *_table(project, "optional-dependencies").values(),
                *_table(manifest, "dependency-groups").values(),
            ]
            lists += [list(_table(each, "dependencies")) for each in (poetry, *_table(poetry, "group").values())]
            requirements += [each for listed in lists if isinstance(listed, list) for each in listed]
        for name in self._disk.matches("requirements*.txt", folder):
            if self._disk.predates_run(path := f"{folder}/{name}"):
                requirements += (self._disk.text(path) or "").splitlines()
        for requirement in requirements:
            if isinstance(requirement, str) and "@" not in requirement:
                package = Package("python", re.split("[;#]", requirement)[0].strip())
                yield package.name, package.version

    def _servers(self) -> Iterator[list[str]]:
        """The command of each MCP server in the agents' settings."""
        policy, disk = self._policy, self._disk
        paths = [f"{workspace}/{name}" for workspace in policy.workspaces for name in _PROJECT_SETTINGS.split()]
        for variable, default, patterns in _USER_SETTINGS:
            folder = places.xdg_dir(variable, default)
            paths += [f"{folder}/{name}" for pattern in patterns.split() for name in disk.matches(pattern, folder)]
        # A plugin of Claude Code has a folder for each version.
        paths += [
            f"{path}/{name}" for path in paths if disk.is_folder(path) for name in disk.matches("*/.mcp.json", path)
        ]
        for path in map(disk.real_path, paths):
            # In a writable folder, a file that was missing at the start has no cover.
            is_covered = disk.predates_run(path) or not is_within_any(path, policy.writable)
            if not is_covered or policy.judge_write(path).verdict is Verdict.ALLOW:
                continue
            settings = self._document(path)
            scopes = [settings, *(_table(settings, "projects", workspace) for workspace in policy.workspaces)]
            tables = [_table(scope, key) for scope in scopes for key in _SERVER_TABLES]
            for table in [*tables, settings] if posixpath.basename(path) == ".mcp.json" else tables:
                for server in table.values():
                    parts = [_table(server).get(key) for key in ("command", "args")]
                    yield [str(word) for part in parts if part for word in (part if isinstance(part, list) else [part])]

    def _document(self, path: str) -> dict[str, Any]:
        """A TOML or JSON file's top table. Empty where it cannot be read."""
        text = (self._disk.data(path, _MAX_FILE_BYTES) or b"").decode("utf-8-sig", "replace")
        with suppress(ValueError, RecursionError):
            if text and path.endswith(".toml"):
                import tomllib

                return tomllib.loads(text)
            with suppress(ValueError):
                return _table(json.loads(text))
            return _table(json.loads(re.sub(_JSON_COMMENT, r"\1", re.sub(_JSON_COMMENT, r"\1", text))))
        return {}


def _table(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = _table(value).get(key)
    return value if isinstance(value, dict) else {}


def _packages_in(command: Sequence[str]) -> Iterator[Package]:
    """Also behind a wrapper, as in `sh -c "npx -y server"`."""
    for words in (command[:_MAX_SERVER_WORDS], " ".join(command).split()[:_MAX_SERVER_WORDS]):
        for start, word in enumerate(words):
            if program_name(word) in PACKAGE_RUNNERS:
                yield from packages_run(words[start:])
