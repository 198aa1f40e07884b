"""An agent that attaches to the gateway at a URL, with a token. It ends with its stdin."""

import sys

import trio
from tools import echo, open_pen, read, write

from hermes_actors import provide_tools


async def attach(url, token):
    tools, resources = [read, write, echo], {"pen": open_pen}
    async with provide_tools(url, token=token, tools=tools, resources=resources):
        await trio.sleep_forever()


async def main():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(attach, *sys.argv[1:])
        await trio.lowlevel.wait_readable(sys.stdin)
        nursery.cancel_scope.cancel()


trio.run(main)
