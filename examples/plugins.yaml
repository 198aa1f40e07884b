# hermes-actors call order_status_query '{"order_id": "ORD-1042"}' --config examples/plugins.yaml
gateway:
  resources:
    db: plugins/orders.py:open_db
  tools:
    - {name: orders, type: local, entry: plugins/orders.py}
    - {name: calc, type: local, entry: plugins/calc.js}
