"""State that outlives a process: in SQLite for the gateways of a home, in PostgreSQL for replicas.

connection          what a query may ask of either, with `sqlite` and `postgres` behind it
database            one connection, on a thread
schema              the tables
calls, approvals, tasks, pins, listings     queries, each written once for both
configs, links, replicas                    queries that only replicas need
leases              which gateways in a home are alive
logins              in `login_files`, or in `shared_logins` under `sealing`
copying             from a home to PostgreSQL
store               one gateway's hold on all of it
"""
