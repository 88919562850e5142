"""Speaks to `guardfs hook` as each agent does."""

import json

AGENTS = ("claude", "codex", "gemini", "cursor", "dsh", "opencode", "pi")
_SHELLS = {"claude": "Bash", "codex": "Bash", "gemini": "run_shell_command"}
_WRITERS = {
    "claude": ("Write", "file_path"),
    "gemini": ("write_file", "file_path"),
    "cursor": ("Write", "file_path"),
    "dsh": ("write", "file_path"),
    "opencode": ("write", "filePath"),
    "pi": ("write", "path"),
}


def tool_call(tool, arguments, cwd):
    return {"session_id": "s", "cwd": str(cwd), "tool_name": tool, "tool_input": arguments}


def shell_call(agent, line, cwd):
    if agent == "cursor":
        return {"hook_event_name": "beforeShellExecution", "command": line, "cwd": "", "workspace_roots": [str(cwd)]}
    return tool_call(_SHELLS.get(agent, "bash"), {"command": line}, cwd)


def write_call(agent, path, cwd):
    if agent == "codex":
        return tool_call("apply_patch", {"command": f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch"}, cwd)
    tool, key = _WRITERS[agent]
    return tool_call(tool, {key: str(path), "content": "x"}, cwd)


def heard(agent, output):
    """(decision, reason), as the agent would take the output. The decision is None for no opinion."""
    if agent in ("pi", "opencode"):
        answer = json.loads(output.splitlines()[-1])
        return {"pass": None, "deny": "deny"}[answer["decision"]], answer.get("reason")
    if agent == "cursor":
        answer = json.loads(output)
        assert answer.get("user_message") == answer.get("agent_message")
        return {"allow": None, "ask": "ask", "deny": "deny"}[answer["permission"]], answer.get("user_message")
    if not output:
        return None, None
    answer = json.loads(output)
    if agent == "gemini":
        return answer["decision"], answer["reason"]
    answer = answer["hookSpecificOutput"]
    assert answer["hookEventName"] == "PreToolUse"
    return answer["permissionDecision"], answer["permissionDecisionReason"]
