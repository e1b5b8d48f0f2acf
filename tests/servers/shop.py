"""An MCP server on the SDK's high-level interface. It uses stdio, or HTTP on the socket whose number it is given."""

import io
import os
import socket
import sys
import time
from pathlib import Path

import anyio
import PIL.Image
import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent, ToolAnnotations

server = MCPServer("shop", instructions="Quote prices in roubles.")


@server.tool(annotations=ToolAnnotations(read_only_hint=True, destructive_hint=False))
def price(name: str, count: int = 1) -> str:
    """The price of an item."""
    return f"{name}: {3 * count} ₽"


@server.tool(structured_output=False)
def photo():
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (4000, 10)).save(buffer, "png")
    return ["A shelf", Image(data=buffer.getvalue(), format="png")]


@server.tool()
def fail() -> str:
    raise ToolError("Out of stock")


@server.tool()
def click() -> CallToolResult:
    screen = io.BytesIO()
    PIL.Image.new("RGB", (4, 4)).save(screen, "png")
    shown = Image(data=screen.getvalue(), format="png").to_image_content()
    return CallToolResult(content=[TextContent(type="text", text="No such button"), shown], is_error=True)


@server.tool()
async def wait() -> str:
    await anyio.sleep(60)
    return "late"


@server.tool()
async def hog() -> str:
    """Blocks the event loop, so that the server cannot notice that its input has closed."""
    Path("busy").touch()
    time.sleep(60)
    return "late"


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
def about() -> dict:
    return {"pid": os.getpid(), "env": dict(os.environ)}


@server.tool()
def shelves() -> list[int]:
    return [1, 2]


@server.tool()
def answer(result: dict) -> CallToolResult:
    """Gives whatever answer it is asked for."""
    return CallToolResult.model_validate(result)


if len(sys.argv) > 1:
    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
