"""Calls a counter-server.mjs through the gateway, kills it, and prints each result on a line.

Usage: client.py mcp|fastmcp COUNTER_FOLDER URL|COMMAND...
"""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamablehttp_client

sdk, folder, target, *args = sys.argv[1:]
is_url = target.startswith("http://")


@asynccontextmanager
async def connect():
    """Yields the server's tools, and the function that calls one."""
    if sdk == "fastmcp":
        from fastmcp import Client
        from fastmcp.client.transports import StdioTransport

        async with Client(target if is_url else StdioTransport(target, args, keep_alive=False)) as client:
            yield await client.list_tools(), client.call_tool_mcp
        return
    transport = streamablehttp_client(target) if is_url else stdio_client(StdioServerParameters(command=target, args=args))
    async with transport as (read, write, *_), ClientSession(read, write) as session:
        await session.initialize()
        yield (await session.list_tools()).tools, session.call_tool


async def kill():
    pid = int(Path(folder, "pid").read_text())
    with suppress(ProcessLookupError):
        while True:
            os.kill(pid, signal.SIGKILL)
            await asyncio.sleep(0.01)


async def main():
    async with connect() as (tools, call):
        names = {tool.name.removeprefix("s__"): tool.name for tool in tools}
        for step in ["count", "count", "kill", "count", "count", "crash", "count"]:
            if step == "kill":
                await kill()
            else:
                print((await call(names[step], {})).model_dump_json())


asyncio.run(main())
