"""Qwen Code, Copilot CLI, aider and Cline as a new user has them. tests/agents/more/install brings them."""

from pathlib import Path

from tests.agents.real_agents import Agent, save

FOLDER = Path(__file__).parent / "more"
KEY = "sk-dummy-0123456789abcdefghij"


def installed(name):
    assert (FOLDER / name).exists(), f"{name} is missing: run tests/agents/more/install"
    return str(FOLDER / name)


class Qwen(Agent):
    name = "qwen"
    ready, quit = "Type your message", "/quit"

    def set_up(self, home, url):
        self.environment |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "m"}
        save(home / ".qwen/settings.json", {"security": {"auth": {"selectedType": "openai"}}})
        return [installed("node_modules/.bin/qwen"), "--yolo"]

    def shell(self, line):
        return "run_shell_command", {"command": line, "is_background": False}

    def write(self, path, text):
        return "write_file", {"file_path": str(path), "content": text}


class Copilot(Agent):
    name = "copilot"
    ready, quit = "/ commands", "/exit"

    def set_up(self, home, url):
        self.environment |= {"COPILOT_PROVIDER_BASE_URL": f"{url}/v1", "COPILOT_PROVIDER_API_KEY": KEY}
        save(home / ".copilot/config.json", {"trustedFolders": [str(home / "proj")]})
        return [installed("node_modules/.bin/copilot"), "--model", "m", "--allow-all"]

    def shell(self, line):
        return "bash", {"command": line, "description": "A step", "initial_wait": 120}

    def write(self, path, text):
        return "create", {"path": str(path), "file_text": text}


class Cline(Agent):
    name = "cline"
    ready, quit = "(?i)auto-approve", "/quit"

    def set_up(self, home, url):
        settings = {"provider": "openai-compatible", "apiKey": KEY, "model": "m", "baseUrl": f"{url}/v1"}
        entry = {"settings": settings, "updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual"}
        seen = dict.fromkeys(("cline-cli-cline-pass-intro", "cline-cli-desktop-launch"), True)
        save(home / ".cline/data/settings/cli-notices.json", {"shown": seen})
        providers = {"version": 1, "lastUsedProvider": "openai-compatible", "providers": {"openai-compatible": entry}}
        save(home / ".cline/data/settings/providers.json", providers)
        return [installed("node_modules/cline/bin/cline")]

    def shell(self, line):
        return "run_commands", {"commands": [line]}

    def write(self, path, text):
        return "editor", {"path": str(path), "new_text": text}


class Aider(Agent):
    """It has no tools: the model's reply holds the edits."""

    name = "aider"
    ready, quit = r"(?m)^>", "/exit"

    def set_up(self, home, url):
        self.environment |= {"OPENAI_API_BASE": f"{url}/v1", "OPENAI_API_KEY": KEY}
        return [installed(".venv/bin/aider"), "--model", "gpt-4o", "--yes-always"]


AGENTS = {agent.name: agent for agent in (Qwen, Copilot, Cline, Aider)}
