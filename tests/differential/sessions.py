"""One script of steps, run against a server directly and then through the gateway."""

import shutil

from tests.differential.arguments import calls_for
from tests.differential.driver import link
from tests.differential.servers import PORT, step
from tests.support import peers
from tests.support.gateway import ANONYMOUS, PROGRAM, write_config
from tests.support.peers import call_step

HANDSHAKE = ("protocolVersion", "serverInfo", "capabilities", "instructions")
# These are asked of every server, and it is no matter whether they succeed.
FOR_ALL = [
    step("ping"),
    step("listResourceTemplates"),
    call_step("absent"),
    step("getPrompt", {"name": "absent"}),
    step("readResource", {"uri": "absent://absent"}),
]


def has_failed(outcome):
    result = outcome.get("result")
    return "error" in outcome or (isinstance(result, dict) and result.get("isError", False))


class Routes:
    """The two ways to one server.

    A session gives a transcript. Its parts are the handshake, each step by its number, and for each
    method all the notifications or requests that the server sent.
    """

    def __init__(self, driver, server, seed):
        self._driver, self._server, self._seed = driver, server, seed
        self._folder = driver.home / "scratch"
        self._env = {name: it.format(folder=self._folder) for name, it in server.env.items()}
        if server.listener:
            driver.ask("serve", command=server.listener(), port=PORT)
        if server.command:
            self._target = server.command()
            self.entry = peers.entry(self._target, env=self._env)
        else:
            self._target = [f"http://127.0.0.1:{PORT}/mcp"]
            self.entry = {"url": self._target[0]}

    def direct(self, sdk):
        """The script is written as it runs, since it depends on what the server lists."""
        self._open(sdk, self._target, self._env)

        def listed(method, key):
            return self._run(step(method)).get("result", {}).get(key, [])

        tools = {it["name"]: it for it in listed("listTools", "tools")}
        for each in self._server.steps:
            if each.get("sdk", sdk) == sdk:
                outcome = self._run(each)
                assert has_failed(outcome) == each.get("fails", False), (sdk, each, outcome)
        for name in self._server.generated.split():
            known = {key.removeprefix(f"{name}."): it for key, it in self._server.known.items()}
            for kind, arguments in calls_for(tools[name], known, self._seed):
                self._run(call_step(name, **arguments) | {"kind": kind})
        for resource in listed("listResources", "resources"):
            self._run(step("readResource", {"uri": resource["uri"]}))
        for prompt in listed("listPrompts", "prompts"):
            arguments = {it["name"]: "1" for it in prompt.get("arguments", ())}
            self._run(step("getPrompt", {"name": prompt["name"], "arguments": arguments}))
        for each in FOR_ALL:
            self._run(each)
        return self._close()

    def through(self, sdk, direct, front):
        """`front` is "link" or "http". The first session starts the gateway."""
        config = self._driver.home / "gateway.json"
        if not config.exists():
            write_config(self._driver.home, {"one": self.entry}, agents=ANONYMOUS, port=PORT + 1)
            if front == "http":
                command = [*PROGRAM, "run", "--config", str(config)]
                self._driver.ask("serve", command=command, port=PORT + 1)
        url = f"http://127.0.0.1:{PORT + 1}/mcp/one"
        self._open(sdk, [url] if front == "http" else link(config, "--source", "one"), {})
        for key, part in direct.items():
            if isinstance(key, int):
                self._run(part["step"])
        return self._close()

    def _open(self, sdk, target, env):
        # Both routes use one path, since results quote it.
        if self._folder.exists():
            shutil.rmtree(self._folder)
        self._folder.mkdir()
        self._server.prepare(self._folder)
        self._sdk, self._steps = sdk, []
        self._driver.ask("open", sdk=sdk, target=target, cwd=str(self._folder), env=env)

    def _run(self, step):
        asked = {key: value for key, value in step.items() if value is not None}
        self._steps.append({"step": step | {"sdk": self._sdk}, **self._driver.ask("run", **asked)})
        return self._steps[-1]

    def _close(self):
        report = self._driver.ask("close")

        def part(method, **fields):
            return {"step": step(method) | {"sdk": self._sdk}, **fields}

        handshake = part("handshake", **{key: report[key] for key in HANDSHAKE if key in report})
        transcript = {"handshake": handshake, **dict(enumerate(self._steps))}
        for message in report["notifications"] + report["requests"]:
            of_its_kind = transcript.setdefault(message["method"], part(message["method"], seen=[]))
            of_its_kind["seen"].append(message.get("params", {}))
        return transcript
