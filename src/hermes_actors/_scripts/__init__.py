"""The sandbox in which a model's scripts run, and the actors that own its processes."""
