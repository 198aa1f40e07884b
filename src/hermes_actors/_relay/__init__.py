"""Resources, prompts and completions: merged from all sources, and routed back to one."""
