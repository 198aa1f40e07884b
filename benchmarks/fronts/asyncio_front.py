"""An asyncio program with the gateway in it, as a bare MCP server. It takes a configuration.

It handles no signal, as most programs do not.
"""

import asyncio
import json
import sys

from hermes_actors import GatewayError, load_config
from hermes_actors.aio import Gateway, open_gateway


async def result_of(gateway: Gateway, method: str, params: dict) -> dict:
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        return {"tools": gateway.tools()}
    try:
        return await gateway.call(params["name"], params["arguments"])
    except GatewayError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}


async def main() -> None:
    async def answer(request: dict) -> None:
        result = await result_of(gateway, request["method"], request["params"])
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)

    lines, tasks = asyncio.StreamReader(), {}
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async with open_gateway(load_config(sys.argv[1])) as gateway:
        async for line in lines:
            if "id" in (message := json.loads(line)):
                tasks[message["id"]] = asyncio.create_task(answer(message))
            elif message["method"] == "notifications/cancelled":
                tasks[message["params"]["requestId"]].cancel()


asyncio.run(main())
