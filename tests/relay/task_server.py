"""A stdio server with tasks, in the era that its argument names. It shares no code with us.

Its tools are those that the conformance suite asks for, and `seen`, which lists its requests.
"""

import itertools
import json
import os
import sys
import threading

EXTENSION, RELATED = "io.modelcontextprotocol/tasks", "io.modelcontextprotocol/related-task"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
IS_MODERN = sys.argv[1] == "modern"
SUPPORT = {
    **dict.fromkeys(["greet", "seen", "finish"], "forbidden"),
    **dict.fromkeys(["slow_compute", "protocol_error_job", "confirm_delete"], "optional"),
    "multi_input": "optional",
    "failing_job": "required",
    "test_tool_with_task": "required",
    "report": "required",
}
QUESTIONS = {"confirm_delete": ["confirm"], "multi_input": ["name", "confirm"]}
numbers, writing, tasks, seen = itertools.count(1), threading.Lock(), {}, []


class Failure(Exception):
    pass


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def form(message):
    params = {
        "mode": "form",
        "message": message,
        "requestedSchema": {"type": "object", "properties": {}},
    }
    return {"method": "elicitation/create", "params": params}


class Task:
    def __init__(self, params):
        self.id, self.tool, self.params = f"upstream-{next(numbers)}", params["name"], params
        self.asked = {key: form(key) for key in QUESTIONS.get(self.tool, ())}
        self.answers, self.answered = {}, threading.Event()
        self.released, self.ended = threading.Event(), threading.Event()
        self.status, self.outcome = "working", {}

    def run(self):
        if self.asked:
            self.answered.wait()
        self.released.wait(self.params.get("arguments", {}).get("seconds", 0))
        if self.tool == "protocol_error_job":
            outcome = {"error": {"code": -32603, "message": "it broke"}}
        elif self.tool == "failing_job":
            outcome = {"result": text("it failed", isError=True)}
        else:
            outcome = {
                "result": text(
                    json.dumps(self.answers or self.params.get("inputResponses", "done"))
                )
            }
        if self.status == "working":
            self.outcome, self.status = outcome, "failed" if "error" in outcome else "completed"
        self.ended.set()

    def answer(self, answers):
        self.answers |= {key: it for key, it in answers.items() if self.asked.pop(key, None)}
        if not self.asked:
            self.answered.set()

    def state(self):
        is_asking = self.asked and self.status == "working"
        times = dict.fromkeys(["createdAt", "lastUpdatedAt"], "2026-01-01T00:00:00Z")
        times |= (
            {"ttlMs": 60000, "pollIntervalMs": 50}
            if IS_MODERN
            else {"ttl": 60000, "pollInterval": 50}
        )
        status = "input_required" if is_asking else self.status
        return {"taskId": self.id, "status": status, "statusMessage": "computing", **times}


def call(params):
    tool, arguments = params["name"], params.get("arguments", {})
    if tool == "greet":
        return text(f"Hello, {arguments.get('name')}!")
    if tool == "seen":
        return text("", structuredContent={"requests": seen, "pid": os.getpid()})
    if tool == "finish":
        for task in tasks.values():
            task.released.set()
        return text("")
    extensions = params.get("_meta", {}).get(CAPABILITIES, {}).get("extensions", {})
    is_wanted = EXTENSION in extensions if IS_MODERN else "task" in params
    if not is_wanted and SUPPORT[tool] == "required":
        needed = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise Failure({"code": -32021 if IS_MODERN else -32601, "message": "task", "data": needed})
    if tool == "test_tool_with_task" and "inputResponses" not in params:
        return {"resultType": "input_required", "inputRequests": {"user_name": form("Name?")}}
    task = Task(params)
    if not is_wanted:
        task.run()
        return outcome_of(task)
    tasks[task.id], state = task, task.state()
    threading.Thread(target=task.run, daemon=True).start()
    state["status"] = "working"
    return {"resultType": "task", **state} if IS_MODERN else {"task": state}


def outcome_of(task):
    if "error" in task.outcome:
        raise Failure(task.outcome["error"])
    return task.outcome["result"]


def about_task(method, task, params):
    related = {"_meta": {RELATED: {"taskId": task.id}}}
    if method == "tasks/cancel":
        task.status, task.outcome = "cancelled", {"error": {"code": -32603, "message": "cancelled"}}
        task.ended.set()
    elif method == "tasks/update":
        task.answer(params["inputResponses"])
    elif method == "tasks/result":
        if token := task.params.get("_meta", {}).get("progressToken"):
            send(method="notifications/progress", params={"progressToken": token, "progress": 1})
        for key, it in list(task.asked.items()):
            send(id=f"{task.id} {key}", method=it["method"], params=it["params"] | related)
        task.ended.wait()
        return outcome_of(task) | related
    state = task.state()
    if not IS_MODERN:
        return state
    asked = {"inputRequests": dict(task.asked)} if state["status"] == "input_required" else {}
    return state | asked | task.outcome if method == "tasks/get" else {}


def respond(method, params):
    info = {"name": "tasks", "version": "1"}
    if method == "server/discover" and IS_MODERN:
        capabilities = {"tools": {}, "extensions": {EXTENSION: {}}}
        return {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}
    if method == "initialize" and not IS_MODERN:
        offered = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
        capabilities = {"tools": {}, "tasks": offered}
        return {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info}
    if method == "tools/list":
        return {
            "tools": [
                {"name": name, "inputSchema": {"type": "object"}}
                | ({} if IS_MODERN else {"execution": {"taskSupport": support}})
                for name, support in SUPPORT.items()
            ]
        }
    if method == "tools/call":
        return call(params)
    if method.startswith("tasks/") and params["taskId"] in tasks:
        return about_task(method, tasks[params["taskId"]], params)
    raise Failure({"code": -32602 if method.startswith("tasks/") else -32601, "message": "unknown"})


def serve(request):
    try:
        result = respond(request["method"], request.get("params", {}))
        send(id=request["id"], result={"resultType": "complete"} | result if IS_MODERN else result)
    except Failure as failure:
        send(id=request["id"], error=failure.args[0])


for message in map(json.loads, sys.stdin):
    if "method" not in message:
        task_id, key = message["id"].split()
        tasks[task_id].answer({key: message.get("result")})
    elif "id" in message:
        seen.append(message["method"])
        threading.Thread(target=serve, args=[message], daemon=True).start()
