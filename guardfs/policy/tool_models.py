"""The `[[tool]]` tables: a project's commands, served as MCP tools."""

from guardfs.policy.strict import StrictModel


class Tool(StrictModel):
    name: str
    description: str
    argv: list[str]
