"""The gateway's side of the console. The page and its routes are in `_fronts.web`.

opening   the link, and a listener for it if there is none
views     what the page shows
params    what it sends
actions   what its buttons do
"""
