"""What we know of the programs whose files we read: Hermes, Claude, Cursor, VS Code and Codex.

locating   the file that we load, which may be in one of Hermes's homes
programs   the files that `import` looks in, and how each program is pointed at us
sections   where in its file a program keeps its servers
dialects   a server's entry, from a program's spelling into ours
"""
