"""Logging in to a server, and staying logged in.

credentials   the token that connections use, and the actor that keeps it current
renewal       when to get a new token
account       the stored login, which changes only under its lock
records       what is stored of a login
login         one login: in a browser, with its callback, or on another device
by_link       an agent's own login, through the gateway's pages
provider      the protocol, which is the SDK's `OAuthSteps`. It is imported at first need
issuers       finding the metadata of an issuer whose name is not its address
remedies      the key that gets past each known refusal
adoption      Hermes's files
"""
