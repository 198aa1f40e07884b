"""A scripted model, in the three APIs that coding agents speak. It also serves a page."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WAIT_SECONDS = 200


class Model(ThreadingHTTPServer):
    """Answers each project's agent with the next call of its script, and keeps what it is sent.

    No agent gets a call before all have finished the one before, so that their work overlaps.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def begin(self, scripts):
        """A script is a list of (server, tool, arguments). The prompt is `prompt_for` its key.

        A function in place of one is given the results so far, and returns it.
        """
        self.scripts = scripts
        self.requests = {project: [] for project in scripts}
        self.together = threading.Barrier(len(scripts), timeout=WAIT_SECONDS)

    def next_call(self, request, done):
        asked = re.search(prompt_for(r"(\w+)"), json.dumps(request))
        if not asked or not request.get("tools"):  # An agent also asks for titles and the like.
            return None
        self.requests[asked[1]].append(request)
        self.together.wait()
        script = self.scripts[asked[1]]
        step = script[done] if done < len(script) else None
        return step(results_in(request)) if callable(step) else step


def prompt_for(project):
    return f"Do the chores of {project}"


def results_in(request):
    """What the tools have returned so far, each as JSON text."""
    found = []
    for item in request.get("messages") or request.get("input"):
        if item.get("role") == "tool" or item.get("type") == "function_call_output":
            found.append(item.get("content") or item.get("output"))
        elif isinstance(item.get("content"), list):
            found += [it["content"] for it in item["content"] if it["type"] == "tool_result"]
    return [json.dumps(it) for it in found]


def _anthropic(call, call_id):
    if call:
        server, tool, arguments = call
        block = {"type": "tool_use", "id": call_id, "name": f"mcp__{server}__{tool}", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {
        "id": f"m{call_id}",
        "role": "assistant",
        "model": "m",
        "content": [],
        "usage": usage,
    }
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(call, call_id):
    if call:
        server, tool, arguments = call
        item = {"type": "function_call", "call_id": call_id, "namespace": f"mcp__{server}"}
        item |= {"name": tool, "arguments": json.dumps(arguments)}
    else:
        content = [{"type": "output_text", "text": "Done."}]
        item = {"type": "message", "role": "assistant", "content": content}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"r{call_id}"}},
    ]


def _chat(call, call_id):
    delta = {"role": "assistant", "content": "Done."}
    if call:
        server, tool, arguments = call
        function = {"name": f"mcp__{server}__{tool}", "arguments": json.dumps(arguments)}
        calls = [{"index": 0, "id": call_id, "type": "function", "function": function}]
        delta = {"role": "assistant", "tool_calls": calls}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if call else "stop"}
    return [{"id": f"c{call_id}", "model": "m", "choices": [choice]}]


_APIS = {"/v1/messages": _anthropic, "/v1/responses": _responses, "/v1/chat/completions": _chat}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/page":
            return self.send_error(404)
        return self._send("text/html", "<title>A page</title>")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if not (api := _APIS.get(self.path.partition("?")[0])):
            return self.send_error(404)
        done = len(results_in(request := json.loads(body)))
        text = ""
        for event in api(self.server.next_call(request, done), f"call_{done}"):
            text += f"event: {event['type']}\n" if "type" in event else ""
            text += f"data: {json.dumps(event)}\n\n"
        return self._send("text/event-stream", text)

    def _send(self, kind, text):
        self.send_response(200)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
