"""An openai-agents agent with Watchbill's tools: python agents_client.py stdio|http PROGRAM URL.

The key is in MCP_KEY, and the model at OPENAI_BASE_URL.
"""

import asyncio
import os
import sys

from agents import Agent, Runner
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp


async def main(transport, program, url):
    if transport == "stdio":
        server = MCPServerStdio({"command": program, "args": ["stdio"], "env": dict(os.environ)})
    else:
        server = MCPServerStreamableHttp({"url": url, "headers": {"Authorization": f"Bearer {os.environ['MCP_KEY']}"}})
    async with server:
        result = await Runner.run(Agent(name="assistant", model="scripted", mcp_servers=[server]), "Greet me.")
    print(result.final_output)


asyncio.run(main(*sys.argv[1:]))
