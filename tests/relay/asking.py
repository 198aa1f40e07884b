"""Having the faulty server ask its client something."""

ELICIT, SAMPLE = "elicitation/create", "sampling/createMessage"
FORM = {
    "message": "Your name?",
    "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}},
}
PROMPT = {"messages": [{"role": "user", "content": {"type": "text", "text": "Hi"}}], "maxTokens": 9}
REPLY = {"role": "assistant", "content": {"type": "text", "text": "Hello"}, "model": "m"}
CANCEL = {"action": "cancel"}
DECLINE = {"action": "decline"}


def answering(answer, seen=None):
    async def reply(params):
        if seen is not None:
            seen.append(params)
        return answer

    return reply


async def ask(client, method, params=None, server="one"):
    """What the server got for an answer: `{"result": ...}` or `{"error": ...}`."""
    result = await client.call(f"{server}.ask", method=method, params=params or {})
    return result.get("structuredContent") or {"error": {"message": result["content"][0]["text"]}}
