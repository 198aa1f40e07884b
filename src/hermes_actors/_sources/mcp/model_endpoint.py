"""Sampling by an OpenAI-compatible endpoint."""

import re
from collections.abc import Iterator
from contextlib import suppress

import trio

from ..._config.models import ModelEndpoint
from ..._http.client import NETWORK_ERRORS, HttpClient, client_context, explain, read_whole
from ..._protocol.codec import Json, as_object, decode, decode_reply, encode
from ..._protocol.content import svg_source
from ..._schemas.model_formats import to_openai
from .sampling import blocks, model_named, refusal

_MAX_REPLY_BYTES = 16 * 1024 * 1024
_MAX_ERROR_BYTES = 64 * 1024
_UNSUPPORTED = re.compile("unsupported|not support", re.IGNORECASE)
_STOP_REASONS = {"length": "maxTokens", "tool_calls": "toolUse"}


async def ask_endpoint(endpoint: ModelEndpoint, params: Json) -> Json:
    """Raises `OSError` if no reply comes. Its message may quote the endpoint, so redact it."""
    request = _to_chat(params, model_named(params))
    url = f"{endpoint.base_url.rstrip('/')}/chat/completions"
    credentials = {"authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}
    try:
        tls = await trio.to_thread.run_sync(client_context, endpoint.network)
        async with HttpClient(tls, endpoint.network, url, credentials) as http:
            status, body = await _post(http, request)
            while status in (400, 422) and (mended := _without_refused(request, _reason(body))):
                status, body = await _post(http, request := mended)
    except NETWORK_ERRORS as error:
        raise OSError(f"the model's endpoint cannot be reached: {explain(error)}") from None
    if not 200 <= status < 300:
        why = f"the model's endpoint answered HTTP {status}: {_reason(body)}"
        raise OSError(why.removesuffix(": "))
    try:
        return _from_chat(decode_reply(body), request.get("model"))
    except (ValueError, LookupError, TypeError, AttributeError):
        why = f"the model's endpoint did not send a chat completion: {_reason(body)}"
        raise OSError(why.removesuffix(": ")) from None


async def _post(http: HttpClient, request: Json) -> tuple[int, bytes]:
    headers = {"content-type": "application/json"}
    async with http.exchange("POST", http.url, headers, encode(request)) as response:
        return response.status_code, await read_whole(response, _MAX_REPLY_BYTES)


def _reason(body: bytes) -> str:
    """Return the message of an error in OpenAI's form, or else the body itself."""
    text = body[:_MAX_ERROR_BYTES].decode(errors="replace")
    with suppress(ValueError):
        error = as_object(decode(text)).get("error")
        if isinstance(message := as_object(error).get("message", error), str):
            text = message
    return " ".join(text.split())


def _without_refused(request: Json, reason: str) -> Json | None:
    """Reasoning models refuse some parameters, and only the refusal tells which models those are.

    `max_tokens` is tried first, because a server that does not know its successor may ignore that,
    and so have no limit. MCP lets a client ignore the other two.
    """
    if not _UNSUPPORTED.search(reason):
        return None
    named = set(re.findall(r"\w+", reason)) & request.keys() & {"max_tokens", "temperature", "stop"}
    mended = {key: value for key, value in request.items() if key not in named}
    if "max_tokens" in named:
        mended["max_completion_tokens"] = request["max_tokens"]
    return mended if named else None


def _to_chat(params: Json, model: str | None) -> Json:
    system = params.get("systemPrompt")
    messages = [{"role": "system", "content": system}] if system else []
    for message in blocks(params.get("messages", [])):
        messages += _to_messages(message.get("role"), blocks(message.get("content")))
    tools = [to_openai({"name": None} | tool) for tool in blocks(params.get("tools", []))]
    request = {
        "model": model,
        "messages": messages,
        "max_tokens": params["maxTokens"],
        "temperature": params.get("temperature"),
        "stop": params.get("stopSequences") or None,
        "tools": tools or None,
        "tool_choice": as_object(params.get("toolChoice")).get("mode") if tools else None,
    }
    return {key: value for key, value in request.items() if value is not None}


def _to_messages(role: object, content: list[Json]) -> Iterator[Json]:
    parts, tool_calls = [], []
    for block in content:
        if block.get("type") == "tool_result":
            text = "\n".join(str(part.get("text", "")) for part in blocks(block.get("content")))
            yield {"role": "tool", "tool_call_id": block.get("toolUseId"), "content": text}
        elif block.get("type") == "tool_use":
            arguments = encode(block.get("input", {})).decode()
            function = {"name": block.get("name"), "arguments": arguments}
            tool_calls.append({"id": block.get("id"), "type": "function", "function": function})
        else:
            parts.append(_to_part(block))
    if parts or tool_calls:
        is_text = all(part["type"] == "text" for part in parts)
        body = ("\n".join(part["text"] for part in parts) or None) if is_text else parts
        yield {"role": role, "content": body, **({"tool_calls": tool_calls} if tool_calls else {})}


def _to_part(block: Json) -> Json:
    media_type, data = str(block.get("mimeType")), block.get("data")
    match block.get("type"):
        case "text":
            return {"type": "text", "text": str(block.get("text", ""))}
        case "image" if source := svg_source(block):
            return {"type": "text", "text": source}
        case "image":
            return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}
        case "audio":
            audio = {"data": data, "format": "wav" if "wav" in media_type else "mp3"}
            return {"type": "input_audio", "input_audio": audio}
    raise refusal(f"the model cannot be shown content of type {str(block.get('type'))[:50]!r}")


def _from_chat(completion: Json, model: str | None) -> Json:
    choice = completion["choices"][0]
    text = {"type": "text", "text": choice["message"].get("content") or ""}
    uses = [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": as_object(decode(call["function"].get("arguments") or "{}")),
        }
        for call in choice["message"].get("tool_calls") or []
    ]
    reason = _STOP_REASONS.get(choice.get("finish_reason"), "endTurn")
    return {
        "role": "assistant",
        "content": [text] * bool(text["text"]) + uses if uses else text,
        "model": completion.get("model") or model or "unknown",
        "stopReason": "toolUse" if uses else reason,
    }
