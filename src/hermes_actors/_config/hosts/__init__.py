"""What we know of the programs whose files we read, which MCP calls *hosts*.

host       what is asked of each one's module, and the answers that most of them share
programs   the list of hosts, and a file of any of them as the loader and `import` need it
locating   the file that we load, which may be in one of Hermes's homes
sections   where the servers are in a file of ours, or of no host that we know
dialects   the spellings that we take in any file

Each of the other modules is one host.
"""
