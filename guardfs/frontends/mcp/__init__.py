"""The MCP server: read-only questions to guardfs, and the tools that trusted policy declares."""
