"""An MCP client on plain dicts, for either era. It shares no code with the gateway."""

import itertools

import trio

MODERN = "2026-07-28"
PREFIX = "io.modelcontextprotocol/"


class RpcFailure(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.error = error
        self.code = error["code"]


class Client:
    """A transport gives it `send`, an async function, and feeds `receive`."""

    def __init__(self, send, nursery, *, era="legacy", answers=None):
        self.send = send
        self.era = era
        # Maps a method such as "elicitation/create" to an async function of its params.
        self.answers = answers or {}
        self.capabilities = {method.partition("/")[0]: {} for method in self.answers}
        # Every message that has come, in order.
        self.received = []
        self._responses = {}
        self._nursery = nursery
        self._ids = itertools.count(1)
        self._arrival = trio.Event()
        self._ending = None

    def receive(self, message):
        self.received.append(message)
        if isinstance(message, dict) and "method" not in message:
            self._responses[message["id"]] = message
        elif isinstance(message, dict) and "id" in message:
            self._nursery.start_soon(self._answer, message)
        self._arrival.set()
        self._arrival = trio.Event()

    def end(self, reason):
        self._ending = reason
        self._arrival.set()

    async def wait_for(self, find):
        while not (found := find()):
            if self._ending:
                raise EOFError(self._ending)
            await self._arrival.wait()
        return found

    def notifications(self, method):
        """The params of each notification, or request, with this method so far."""
        messages = (message for message in self.received if isinstance(message, dict))
        return [m.get("params", {}) for m in messages if m.get("method") == method]

    async def wait_notified(self, method, count=1):
        await self.wait_for(lambda: len(self.notifications(method)) >= count)
        return self.notifications(method)[count - 1]

    def progress(self, request_id):
        updates = self.notifications("notifications/progress")
        return [update for update in updates if update["progressToken"] == request_id]

    async def shake_hands(self, version="2025-11-25"):
        if self.era == "modern":
            return await self.request("server/discover")
        info = {"name": "test", "version": "1"}
        result = await self.request(
            "initialize", protocolVersion=version, capabilities=self.capabilities, clientInfo=info
        )
        await self.notify("notifications/initialized")
        return result

    async def notify(self, method, /, **params):
        await self.send({"jsonrpc": "2.0", "method": method, "params": params})

    async def start(self, method, /, *, progress=False, **params):
        """Send a request, and return its id. With `progress`, that is its token too."""
        request_id = next(self._ids)
        meta = {"progressToken": request_id} if progress else {}
        if self.era == "modern":
            meta[f"{PREFIX}protocolVersion"] = MODERN
            meta[f"{PREFIX}clientCapabilities"] = self.capabilities
        if meta:
            params["_meta"] = meta | params.get("_meta", {})
        await self.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        return request_id

    async def finish(self, request_id):
        response = await self.wait_for(lambda: self._responses.get(request_id))
        if "error" in response:
            raise RpcFailure(response["error"])
        return response["result"]

    async def cancel(self, request_id):
        await self.notify("notifications/cancelled", requestId=request_id)

    async def request(self, method, /, **params):
        """Return the result, having given whatever input a modern server asks for."""
        result = await self.finish(await self.start(method, **params))
        while result.get("resultType") == "input_required":
            retry = {key: result[key] for key in ["requestState"] if key in result}
            retry["inputResponses"] = {
                key: await self.answers[asked["method"]](asked.get("params", {}))
                for key, asked in result.get("inputRequests", {}).items()
            }
            result = await self.finish(await self.start(method, **params, **retry))
        return result

    async def call(self, tool, /, **arguments):
        return await self.request("tools/call", name=tool, arguments=arguments)

    async def start_call(self, tool, /, **arguments):
        """Return the id of a call once its tool is under way, which it shows by progress."""
        request_id = await self.start("tools/call", progress=True, name=tool, arguments=arguments)
        await self.wait_for(lambda: self.progress(request_id))
        return request_id

    async def tool_names(self):
        return [tool["name"] for tool in (await self.request("tools/list"))["tools"]]

    async def _answer(self, request):
        if request["method"] in self.answers:
            outcome = {"result": await self.answers[request["method"]](request.get("params", {}))}
        else:
            outcome = {"error": {"code": -32601, "message": "Method not found"}}
        await self.send({"jsonrpc": "2.0", "id": request["id"], **outcome})


def text_of(result):
    return "".join(block.get("text", "") for block in result["content"])


def failure_of(result):
    """The `{code, request_id, may_have_run}` of one of the gateway's own failures."""
    assert result["isError"], result
    details = result["_meta"]["hermes-actors/error"]
    assert text_of(result).startswith(details["code"])
    return details
