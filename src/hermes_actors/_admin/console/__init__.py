"""The console.

endpoint   its HTTP routes, its one-time address, and a listener if there is none
page/      the files that the browser gets
api        what the page shows, and what its buttons do
"""
