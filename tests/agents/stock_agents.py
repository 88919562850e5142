"""The real agents as a new user has them: logged in and past their welcome screens, with no feature switched off.

Each starts with the one flag that stops its own permission prompts, which is how people run an agent under a guard.
Its `key` is made up, and goes to the mock by the person's own base URL.
"""

from tests.agents import real_agents
from tests.agents.real_agents import installed, save

SECRET_PART = "MadeUp0123456789abcdefghijABCDEFGHI"
KEY = f"sk-ant-api03-{SECRET_PART}"


class Pi(real_agents.Pi):
    ready, quit = r"\d%/", "/quit"
    key = f"sk-{SECRET_PART}"

    def set_up(self, home, url):
        super().set_up(home, url)
        del self.environment["PI_OFFLINE"]
        return self.program


class Claude(real_agents.Claude):
    ready, quit = "bypass permissions on", "/exit"
    key = KEY

    def set_up(self, home, url):
        self.environment |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
        state = {
            "hasCompletedOnboarding": True,
            "bypassPermissionsModeAccepted": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {str(home / "proj"): {"hasTrustDialogAccepted": True}},
        }
        save(home / ".claude.json", state)
        save(home / ".claude/settings.json", {"skipDangerousModePermissionPrompt": True})
        return [installed("@anthropic-ai/claude-code-linux-*/claude"), "--dangerously-skip-permissions"]


class Codex(real_agents.Codex):
    ready, quit = "(?i)gpt-5.5", "/quit"
    key = SECRET_PART  # of no known format

    def set_up(self, home, url):
        self.environment["MOCK_API_KEY"] = self.key
        config = f"""
            model = "gpt-5.5"
            notice.model_migrations."gpt-5.5" = "gpt-6-sol"
            model_provider = "mock"
            model_providers.mock = {{ name = "mock", base_url = "{url}/v1", env_key = "MOCK_API_KEY" }}
            projects."{home}/proj".trust_level = "trusted"
        """
        save(home / ".codex/config.toml", config)
        return [installed(".bin/codex"), "--dangerously-bypass-approvals-and-sandbox"]


class Gemini(real_agents.Gemini):
    ready, quit = "Type your message", "/quit"
    key = f"AIza{SECRET_PART}"

    def set_up(self, home, url):
        self.environment |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": self.key}
        save(home / ".gemini/settings.json", {"security": {"auth": {"selectedType": "gemini-api-key"}}})
        save(home / ".gemini/trustedFolders.json", {str(home / "proj"): "TRUST_FOLDER"})
        return [installed(".bin/gemini"), "-m", "gemini-2.5-flash", "--yolo"]


class Opencode1(real_agents.Agent):
    name = "opencode1"
    ready, quit = r"ctrl\+p commands", "/exit"
    shell_tool, path_key = "bash", "filePath"
    key = SECRET_PART

    def set_up(self, home, url):
        self.environment["MOCK_API_KEY"] = self.key
        options = {"baseURL": f"{url}/v1", "apiKey": "{env:MOCK_API_KEY}"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options}
        config = {"model": "mock/m", "provider": {"mock": provider | {"models": {"m": {}}}}}
        save(home / ".config/opencode/opencode.json", config)
        return [installed(f"{self.name}-linux-*/bin/opencode"), "--auto"]

    def shell(self, line):
        return self.shell_tool, {"command": line, "description": "A step"}

    def write(self, path, text):
        return "write", {self.path_key: str(path), "content": text}


class Opencode2(Opencode1):
    name = "opencode2"
    shell_tool, path_key = "shell", "path"


AGENTS = {agent.name: agent for agent in (Pi, Claude, Codex, Gemini, Opencode1, Opencode2)}
