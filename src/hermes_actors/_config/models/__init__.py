"""The configuration as the rest of the gateway sees it: clean, complete and immutable.

Field names are the file's keys. Names that end in `_ms` are milliseconds; other times are seconds.
"""

from .access import OWNER, Agent, Breaker, Exposure, Policy, PolicyRule, Retry
from .gateway import (
    Config,
    JournalSettings,
    Limits,
    ModelEndpoint,
    Naming,
    Settings,
    SharedStore,
    SourceEntry,
    Tls,
)
from .numbers import Bounds, Count, NotNegative, Port, Positive
from .own_entries import Api, ApiEntry, Bridge, Credential, HttpTool, OpenApi, OwnEntry
from .servers import (
    CHILD_MARK,
    ClientCertificate,
    Elicitation,
    Isolation,
    OAuth,
    Plugin,
    Resource,
    Root,
    Sampling,
    Server,
    Surface,
    ToolFilter,
    Transport,
)

__all__ = [
    "CHILD_MARK",
    "OWNER",
    "Agent",
    "Api",
    "ApiEntry",
    "Bounds",
    "Breaker",
    "Bridge",
    "ClientCertificate",
    "Config",
    "Count",
    "Credential",
    "Elicitation",
    "Exposure",
    "HttpTool",
    "Isolation",
    "JournalSettings",
    "Limits",
    "ModelEndpoint",
    "Naming",
    "NotNegative",
    "OAuth",
    "OpenApi",
    "OwnEntry",
    "Plugin",
    "Policy",
    "PolicyRule",
    "Port",
    "Positive",
    "Resource",
    "Retry",
    "Root",
    "Sampling",
    "Server",
    "Settings",
    "SharedStore",
    "SourceEntry",
    "Surface",
    "Tls",
    "ToolFilter",
    "Transport",
]
