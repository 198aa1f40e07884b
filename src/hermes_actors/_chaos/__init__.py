"""`hermes-actors chaos`: examining a server, and putting an agent through faults.

Each runs a gateway of its own in a scratch home, so that no running one is disturbed.
"""
