"""The commands that write configurations: ours, and those of the hosts.

portable      an entry of another file, written so that it means the same in ours
survey        every server in the hosts' files
matching      whether an entry of ours would serve a host as its own did
merging       which of the hosts' servers are new, and under what names
misplaced     projects' servers that stand at the top of our file
merged_entry  each host's agent, and the one entry that acts as it
profiles      each profile of Hermes's as an agent, with its own servers and keys
editing       the entries in our file, and the changes to them
own_files     our file and our .env, replaced whole or not at all
wired_files   a host's file with links in it, and the way back
asking        what is shown, and the one question

importing, wiring and commands are what the user sees.
"""
