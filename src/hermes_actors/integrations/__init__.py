"""The gateway's tools in agent frameworks. Each module needs its framework, and imports it.

pydantic_ai     `GatewayToolset`
openai_agents   `GatewayServer`
langchain       `gateway_tools`

Each takes a gateway from `hermes_actors.aio`, and the name of the agent whose rights apply.
"""
