"""F, the floor: a plain SDK server with one tool that does nothing."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("floor", log_level="ERROR")


@server.tool()
async def nothing() -> str:
    return ""


server.run()
