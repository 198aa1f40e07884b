"""Runs one of examples/frameworks on a stand-in model, in the frameworks' own environment.

It takes the framework's name and a file with `config`, `agent` and `calls`. The model makes those
calls in turn. This prints what the model was shown, and the processes that are left.
"""

import asyncio
import base64
import importlib
import json
import os
import sys
from pathlib import Path

import psutil


def pydantic_ai_model(calls, seen):
    from pydantic_ai import BinaryContent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def plain(value):
        return base64.b64encode(value.data).decode() if isinstance(value, BinaryContent) else ""

    def answer(messages, info):
        seen["tools"] = [it.name for it in info.function_tools]
        if len(messages) > 1:
            parts = [it.content for it in messages[-1].parts]
            seen["results"].append(json.dumps(parts, default=plain))
        return ModelResponse([ToolCallPart(*calls.pop(0)) if calls else TextPart("done")])

    return FunctionModel(answer)


def openai_agents_model(calls, seen):
    from agents import set_tracing_disabled
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def answer(call):
        seen["tools"] = [it.name for it in call.tools]
        if len(call.input) > 1:
            seen["results"].append(json.dumps(call.input[-1]["output"]))
        if not calls:
            return [assistant_message("done")]
        return [function_call(*calls.pop(0), call_id=str(len(calls)))]

    set_tracing_disabled(True)
    return ScriptedModel(ModelStep(responder=answer) for _ in range(len(calls) + 1))


def langchain_model(calls, seen):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.utils.function_calling import convert_to_openai_tool

    class Model(BaseChatModel):
        _llm_type = "stand-in"

        def bind_tools(self, tools, **_):
            seen["tools"] = [convert_to_openai_tool(it)["function"]["name"] for it in tools]
            return self

        def _generate(self, messages, *_, **__):
            if len(messages) > 1:
                seen["results"].append(json.dumps(messages[-1].content))
            made = [calls.pop(0)] if calls else []
            made = [{"name": name, "args": it, "id": str(len(calls))} for name, it in made]
            reply = AIMessage("" if made else "done", tool_calls=made)
            return ChatResult(generations=[ChatGeneration(message=reply)])

    return Model()


if __name__ == "__main__":
    name, plan = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
    before, seen = set(psutil.pids()), {"results": []}
    model = globals()[f"{name}_model"](plan["calls"], seen)
    example = importlib.import_module(f"examples.frameworks.with_{name}")
    seen["answer"] = asyncio.run(example.run(plan["config"], model, "Work.", plan["agent"]))
    # This is a namespace of its own, so every new process is of its making.
    others = (psutil.Process(it) for it in set(psutil.pids()) - before - {os.getpid()})
    seen["left"] = [it.cmdline() for it in others if it.status() != psutil.STATUS_ZOMBIE]
    print(json.dumps(seen))
