"""Lists the agents and runs one with mcp 1.x: python mcp1_client.py stdio|http PROGRAM URL, with the key in MCP_KEY."""

import asyncio
import json
import os
import sys

import httpx
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client


async def main(transport, program, url):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {os.environ['MCP_KEY']}"}) as http:
        if transport == "stdio":
            connection = stdio_client(StdioServerParameters(command=program, args=["stdio"], env=dict(os.environ)))
        else:
            connection = streamable_http_client(url, http_client=http)
        async with connection as (read, write, *_), ClientSession(read, write) as session:
            await session.initialize()
            await session.list_tools()  # from here on, the client checks results against the output schemas
            listed = await session.call_tool("list_agents", {})
            run = await session.call_tool("run_agent", {"agent": "greet"})
    print(json.dumps([listed.structuredContent, run.structuredContent]))


asyncio.run(main(*sys.argv[1:]))
