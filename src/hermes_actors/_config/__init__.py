"""From a file as someone saved it to the models that the gateway runs on.

`loading` takes a file through these packages, in this order:

    syntax/    its bytes, as YAML, JSON or TOML: each value as typed, and a line for each key
    hosts/     where the program that wrote it keeps its servers, and how it spells their keys
    entries/   each server, tool, agent and policy, checked and made into a model
    models/    the result, which is all that the rest of the gateway sees

On the way, a `reader` makes typed values and fills in `variables`. `pushed` does the same for a
configuration in a shared store, and `live` holds the one that is in force.

No message quotes a value from the file, since any value may be a secret.
"""
