"""State that outlives a process: in SQLite for the gateways of a home, in PostgreSQL for replicas.

engines     the two databases, behind one interface
tables      the queries
leases      which gateways in a home are alive
logins      in `login_files`, or in `shared_logins` under `sealing`
copying     from a home to PostgreSQL
store       one gateway's hold on all of it
"""
