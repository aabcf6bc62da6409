"""A connector built on the MCP SDK. Run as a script it serves stdio; `served` puts any web app on a loopback port."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ToolAnnotations


def build(calls, **options):
    server = MCPServer("sdk", log_level="ERROR", **options)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
    async def fill(size: int) -> str:
        return "x" * size

    @server.tool()
    async def record(word: str) -> str:
        calls.append(word)
        if word == "hang":
            await asyncio.Event().wait()
        return f"recorded {word}"

    @server.tool()
    async def grow(ctx: Context) -> str:
        server.add_tool(fill, name="grown")
        await ctx.notify_tools_changed()
        return "grown"

    return server


@asynccontextmanager
async def served(app_for):
    """Serves `app_for(origin)`, and yields the origin."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(app_for(origin), log_config=None, ws="none", interface="asgi3"))
        server.capture_signals = nullcontext
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield origin
        finally:
            server.should_exit = True
            for connection in list(server.server_state.connections):
                connection.transport.abort()  # else it waits for streams that a client holds open
            await serving


if __name__ == "__main__":
    build([]).run()
