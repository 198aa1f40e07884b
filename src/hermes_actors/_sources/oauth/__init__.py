"""Logging in to a server, and staying logged in.

credentials   what connections hold: the current token, and a way to ask for a better one
actor         when to get a new token, and the logins under way
account       the stored login, which changes only under its lock
records       what is stored of a login
login         one login in a browser, with its callback
provider      the protocol, which is the SDK's `OAuthSteps`. It is imported at first need
adoption      Hermes's files
"""
