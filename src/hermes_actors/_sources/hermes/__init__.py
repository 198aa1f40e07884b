"""A Hermes installation as sources: its conversations (`bridge`) and its tools (`surface`)."""
