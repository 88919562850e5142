"""guardfs inside the agents: hooks, their installation, and the MCP server."""
