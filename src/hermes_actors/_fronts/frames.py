"""From a client's bytes to a message, or to the reason that they are none."""

from functools import partial

from .._config.models import OWNER
from .._errors import RpcError, TooLarge
from .._protocol.codec import Json
from .._protocol.framing import Fragment
from .._protocol.payloads import decode_message, has_more_values
from .._protocol.peer import Peer
from .._protocol.unreadable import parse_with, refuse_too_large, refuse_unreadable

_MAX_VALUES = 200_000

parse_frame = partial(parse_with, decode_message)


def check_width(frame: bytes, agent: str) -> None:
    """Raise `TooLarge` for what would keep all other agents waiting while it is decoded."""
    if agent != OWNER.name and has_more_values(frame, _MAX_VALUES):
        raise TooLarge(f"The request has over {_MAX_VALUES:,} JSON values. Send fewer at a time.")


def receive_frame(peer: Peer, frame: bytes | Fragment, limit: int) -> None:
    """Pass a line or a WebSocket message to `peer`, or tell the client what is wrong with it."""
    if isinstance(frame, Fragment):
        error = TooLarge(
            f"The request is {frame.size:,} bytes, over the limit of {limit:,}. "
            "Send less, or raise max_message_bytes."
        )
        turn_away(peer, *refuse_too_large(frame, error))
    elif frame and not frame.isspace():
        try:
            message = parse_frame(frame)
        except RpcError as error:
            turn_away(peer, *refuse_unreadable(frame, error))
        else:
            peer.receive(message)


def turn_away(peer: Peer, refusal: Json, stand_in: Json | None) -> None:
    peer.channel.send(refusal)
    if stand_in is not None:
        peer.receive(stand_in)
