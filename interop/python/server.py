"""One server, on either Python SDK. Usage: server.py mcp|fastmcp stdio|sse|http|stateless [PORT]"""

import sys

from mcp.types import SamplingMessage, TextContent

sdk, transport, *rest = sys.argv[1:]
port = int(rest[0]) if rest else 0
stateless = transport == "stateless"

if sdk == "fastmcp":
    from fastmcp import Context, FastMCP

    server = FastMCP("python")
else:
    from mcp.server.fastmcp import Context, FastMCP

    server = FastMCP("python", host="127.0.0.1", port=port, stateless_http=stateless)

calls = 0


@server.tool()
def count() -> str:
    """Counts its calls."""
    global calls
    calls += 1
    return f"call number {calls}."


@server.tool()
def shout(text: str) -> str:
    """Returns the text in capitals."""
    return text.upper()


@server.tool()
def fail() -> str:
    """Raises an exception."""
    raise ValueError("as asked")


@server.tool()
async def ask(ctx: Context) -> str:
    """Returns what the client's model says."""
    message = SamplingMessage(role="user", content=TextContent(type="text", text="Well?"))
    answer = await ctx.session.create_message([message], max_tokens=10, related_request_id=ctx.request_id)
    return answer.content.text


@server.resource("note://{name}")
def note(name: str) -> str:
    return f"a note on {name}"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}."


if transport == "stdio":
    server.run()
elif sdk == "mcp":
    server.run("sse" if transport == "sse" else "streamable-http")
elif transport == "sse":
    server.run("sse", host="127.0.0.1", port=port)
else:
    server.run("http", host="127.0.0.1", port=port, stateless_http=stateless)
