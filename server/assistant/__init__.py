"""The MCP tools and Tasks: what an assistant sees of Watchbill."""
