"""All that is POSIX-only.

child        one child process: its pipes and its end; `environment` has its variables
helpers      our own worker processes
isolation    a child in a sandbox or a container
code_files   the files that such a child must be shown
reaper       ending children whose gateway has died, with `sweep`, which finds them
pipes        the line pump, and stdin and stdout; `readers` tells whether a pipe is still read
sockets      Unix sockets
locks        file locks
process      our own signals, and detaching; `limits` has our resource limits
memory       how much of it a child takes
allocator    the C library's allocator
terminal     the person's terminal and browser
"""
