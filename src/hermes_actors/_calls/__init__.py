"""A call, and the steps that it goes down. `pipeline.py` lists them."""
