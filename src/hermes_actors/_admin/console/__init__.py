"""The console.

endpoint   its routes, its one-time address, and a listener for it if there is none
page/      the files that the browser gets
views      what the page shows
params     what it sends
actions    what its buttons do
"""
