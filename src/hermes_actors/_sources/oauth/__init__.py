"""Logging in to a server, and staying logged in.

credentials   what connections hold: the current token, and a way to ask for a better one
actor         the timer, the mailbox and the logins under way
renewal       when to get a new token
account       the stored login, which changes only under its lock
login         one login in a browser
provider      the protocol, which is the SDK's `OAuthSteps`. It is imported at first need
callback      the listener, and the addresses that people paste
adoption      Hermes's files
"""
