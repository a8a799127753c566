"""An agent in Python that starts warm. `run` serves it each server of mcp.json, and names their entries in a file.

pip install mcp
npx mcp-tool-store run --as any --config mcp.json -- python agent.py SERVER TOOL
"""

import asyncio
import json
import os
import sys

import httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client


async def main(server, tool):
    with open(os.environ["TOOL_STORE_MCP_CONFIG"]) as file:
        entry = json.load(file)["mcpServers"][server]
    async with (
        httpx.AsyncClient(headers=entry["headers"], timeout=60) as http,
        streamable_http_client(entry["url"], http_client=http) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        print(", ".join(each.name for each in (await session.list_tools()).tools))
        # A model would now be given the tools, and would choose.
        print((await session.call_tool(tool, {})).content[0].text)


asyncio.run(main(*sys.argv[1:]))
