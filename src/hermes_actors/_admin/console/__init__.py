"""The console.

page/       the files that the browser gets
endpoint    its HTTP routes, and who may use which
passes      the one-time tickets and the tabs' tokens
port        the port that a gateway with no listener opens for it
visit       what a route is given
overview, tree, tools, history, approvals
            the routes of each view: what it shows, and what its buttons do
logins, trials
            the logins and calls that a page has begun, which go on between its requests
states, spellings
            a source's state in plain words, and finding a tool by any of its names
"""
