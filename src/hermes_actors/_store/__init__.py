"""State that outlives a process: in SQLite for the gateways of a home, in PostgreSQL for replicas.

engines     the two databases, behind one interface
tables      the queries
leases      which gateways in a home are alive; `running` has those that take commands
logins      in files, or encrypted in PostgreSQL by `shared_logins`
roster      the actor that follows who is suspended, and which tokens are good
copying     from a home to PostgreSQL
store       all of these together, for one gateway
"""
