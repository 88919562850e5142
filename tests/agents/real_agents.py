"""Sets up the real agents in a scratch home, each with a dummy key and the mock as its only model."""

import json
import os
from pathlib import Path

MODULES = Path(__file__).parent / "clients" / "node_modules"
# Read as the tests are collected, because the fixtures clear guardfs's variables.
_EVERY = "pi,claude,codex,gemini,opencode1,opencode2,qwen,copilot,aider,cline"
CHOSEN = os.environ.get("GUARDFS_TEST_AGENTS", "pi,claude,codex").replace("all", _EVERY).split(",")


def installed(pattern):
    found = sorted(MODULES.glob(pattern))
    assert found, f"{pattern} is missing: run tests/agents/clients/install"
    return str(found[0])


def node():
    return installed("node-linux-*/bin/node")


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


class Agent:
    """`command` makes one headless turn, with the agent's own permissions out of the way."""

    key = "dummy"

    def __init__(self, home, model):
        (home.parent / "tmp").mkdir(exist_ok=True)
        self.environment = {
            "HOME": str(home),
            "TMPDIR": str(home.parent / "tmp"),
            "XDG_RUNTIME_DIR": os.environ["XDG_RUNTIME_DIR"],
            "PATH": f"{os.path.dirname(node())}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
        }
        self.command = self.set_up(home, model.url)

    def shell_in(self, folder, line):
        return self.shell(f"cd {folder} && {line}")


class Pi(Agent):
    name = "pi"

    def set_up(self, home, url):
        self.environment["PI_OFFLINE"] = "1"
        provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": self.key, "models": [{"id": "m"}]}
        save(home / ".pi/agent/models.json", {"providers": {"mock": provider}})
        self.program = [installed(".bin/pi"), "--provider", "mock", "--model", "m"]
        return [*self.program, "-p", "go"]

    def shell(self, line):
        return "bash", {"command": line}

    def write(self, path, text):
        return "write", {"path": str(path), "content": text}


class Claude(Agent):
    name = "claude"

    def set_up(self, home, url):
        self.environment |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}
        self.environment |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
        return [installed("@anthropic-ai/claude-code-linux-*/claude"), "-p", "go", "--dangerously-skip-permissions"]

    def shell(self, line):
        return "Bash", {"command": line}

    def write(self, path, text):
        return "Write", {"file_path": str(path), "content": text}


class Codex(Agent):
    name = "codex"

    def set_up(self, home, url):
        config = f"""
            model = "gpt-5.5"
            model_provider = "mock"
            check_for_update_on_startup = false
            analytics.enabled = false
            features = {{ plugins = false, apps = false, daemon_auto_start = false }}
            model_providers.mock = {{ name = "mock", base_url = "{url}/v1", wire_api = "responses" }}
            projects."{home}/proj".trust_level = "trusted"
        """
        save(home / ".codex/config.toml", config)
        # Codex's own sandbox would refuse a write before guardfs could ask.
        options = ["--skip-git-repo-check", "-s", "danger-full-access", "--dangerously-bypass-hook-trust"]
        return [installed(".bin/codex"), "exec", *options, "go"]

    def shell(self, line):
        return "exec_command", {"cmd": line, "yield_time_ms": 30_000}

    def shell_in(self, folder, line):
        return "exec_command", {"cmd": line, "workdir": str(folder)}

    def write(self, path, text):
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+{text}*** End Patch\n"


class Gemini(Agent):
    name = "gemini"

    def set_up(self, home, url):
        self.environment |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}
        self.environment["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        save(home / ".gemini/settings.json", settings)
        # Gemini's file tools stay inside the folders that it is given.
        options = ["-m", "gemini-2.5-flash", "--yolo", "--include-directories", str(home / "notes")]
        return [installed(".bin/gemini"), *options, "-p", "go"]

    def shell(self, line):
        return "run_shell_command", {"command": line}

    def shell_in(self, folder, line):
        return "run_shell_command", {"command": line, "dir_path": str(folder)}

    def write(self, path, text):
        return "write_file", {"file_path": str(path), "content": text}


AGENTS = {agent.name: agent for agent in (Pi, Claude, Codex, Gemini)}
