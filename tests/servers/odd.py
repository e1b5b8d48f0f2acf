"""An MCP server on the SDK's low-level interface, with a paged list of awkward tools."""

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

NAMES = ["price", "files.read", "files/read", "3d", "цена", "вода", "x" * 70 + "a", "x" * 70 + "b"]
TOOLS = [types.Tool(name=name, input_schema={"type": "object"}) for name in NAMES]
TOOLS.append(types.Tool(name="broken", input_schema={"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}))


async def list_tools(context, params):
    start = int((params and params.cursor) or 0)
    return types.ListToolsResult(tools=TOOLS[start : start + 2], next_cursor=str(start + 2) if start < 8 else None)


async def call_tool(context, params):
    return types.CallToolResult(content=[types.TextContent(type="text", text=params.name)])


async def main():
    server = Server("odd", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(main)
