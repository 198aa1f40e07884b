"""`import`, `add` and `remove`: the commands that write the configuration.

portable    an entry of another file, written so that it means the same in ours
merging     which of the entries found are new
editing     our file's text, with an entry more or less
own_files   our file and our .env, replaced whole or not at all
commands    what the user sees
"""
