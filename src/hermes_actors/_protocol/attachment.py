"""What the `/attach` route hands to the source that an attached agent becomes."""

from collections.abc import Callable

import trio
from attrs import define, field

from .framing import Fragment
from .outbox import Outbox

# The close code for an agent that has attached again from somewhere else.
REPLACED = 4409


@define
class Socket:
    """The WebSocket of an agent that offers tools."""

    # Starts sending what is in the outbox, and handing what arrives to the function.
    carry: Callable[[Outbox, Callable[[bytes | Fragment], None]], None]
    closed: trio.Event = field(factory=trio.Event)
    close_code: int = 1001
