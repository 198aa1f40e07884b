"""Asking for an approval in a form of the owner's own client."""

from contextlib import suppress

from ..._config.models import OWNER
from ..._errors import RpcError
from ..._observe.terminal import spelled_out
from ..._protocol import eras
from ..._protocol.codec import as_object, encode
from ..._protocol.requests import WireError
from ..._store.tables.approvals import Decision, Pending, Verdict
from ..call import Caller
from ..client import ELICITATION, Question, can_show

# More would be cut short by some hosts, and an approver must see all that will run.
_MAX_SHOWN_CHARACTERS = 4000
_CHOICES: dict[str, Decision] = {"Allow once": "once", "Always allow": "always", "Deny": "deny"}
# A host that fills a form in by itself takes the first choice, so that one decides nothing.
_FIELD = {"type": "string", "title": "Decision", "enum": ["Decide later", *_CHOICES]}


async def ask_in_form(caller: Caller, question: Pending) -> Verdict | None:
    """Only an explicit choice decides, since some hosts accept or decline every form themselves."""
    client, details = caller.client, spelled_out(encode(question.details).decode())
    # Another gateway would pass the form on to whichever of its agents had called.
    is_owners = caller.agent is OWNER and client.place and client.name != eras.identity()["name"]
    if not (is_owners and caller.ask and can_show(caller.capabilities, "form")):
        return None
    if len(details) > _MAX_SHOWN_CHARACTERS:
        return None
    params = {
        "message": f"hermes-actors holds a call to {question.what} for your approval, with "
        f"{details}\nYou can also run `hermes-actors approve {question.id}`.",
        "requestedSchema": {
            "type": "object",
            "properties": {"decision": _FIELD},
            "required": ["decision"],
        },
    }
    with suppress(RpcError, WireError):
        answer = await caller.ask(Question(ELICITATION, params))
        choice = str(as_object(answer.get("content")).get("decision"))
        if answer.get("action") == "accept" and choice in _CHOICES:
            return Verdict(_CHOICES[choice], "the owner, in a form")
    return None
