openapi: 3.1.0
info: {title: Ledger, version: "1"}
paths:
  /lines:
    get:
      operationId: read
      parameters:
        - {name: path, in: query, schema: {type: string}}
        - {name: line, in: query, schema: {type: string}}
        - {name: seconds, in: query, schema: {type: number}}
    post:
      operationId: write
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties: {path: {type: string}, line: {type: string}, seconds: {type: number}}
