mcp_servers:
  shop: {command: python3, args: [shop.py, shop]}
  depot: {command: python3, args: [shop.py, depot], pin: true}
  archive: {command: python3, args: [shop.py, archive], lazy: true}
  notes: {url: "http://127.0.0.1:18473/mcp", auth: oauth, lazy: true}

gateway:
  agents:
    clerk: {allow: [shop]}
  journal: {max_age_days: 36500}
  policies:
    - {match: shop.order, approval: required}
    - {match: shop.audit, mode: async}
    - {match: shop.hang, timeout_ms: 100}
