"""A FastAPI app, for the spec that it generates. Its one argument is the port."""

import sys
from typing import Annotated, Literal

import uvicorn
from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, UploadFile
from fastapi.security import APIKeyHeader
from pydantic import BaseModel

app = FastAPI()


class Category(BaseModel):
    name: str
    children: list["Category"] = []


class Item(BaseModel):
    name: str
    price: float | None = None
    category: Category | None = None


@app.get("/items/{item_id}", operation_id="getItem", tags=["items"])
def get_item(
    item_id: int,
    tags: Annotated[list[str] | None, Query()] = None,
    order: Literal["up", "down"] = "up",
    x_trace: Annotated[str | None, Header()] = None,
    theme: Annotated[str | None, Cookie()] = None,
):
    """Look an item up."""
    if item_id == 404:
        raise HTTPException(404, "no such item")
    return {"id": item_id, "tags": tags, "order": order, "trace": x_trace, "theme": theme}


@app.post("/items", operation_id="addItem", tags=["items"])
def add_item(item: Item):
    return item


@app.put("/items/{name}", operation_id="renameItem")
def rename_item(name: str, item: Item):
    return {"from": name, "to": item.name}


@app.post("/login", operation_id="logIn")
def log_in(user: Annotated[str, Form()], remember: Annotated[bool, Form()] = False):
    return {"user": user, "remember": remember}


@app.post("/photos", operation_id="upload")
async def upload(photo: UploadFile, caption: Annotated[str, Form()]):
    caption = f"{photo.filename}: {caption}"
    return {"bytes": list(await photo.read()), "type": photo.content_type, "caption": caption}


@app.get("/takings", tags=["admin"])
def takings(key: Annotated[str, Depends(APIKeyHeader(name="X-Shop-Key"))]):
    return {"is_right": key == "shop-key-12345"}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
