"""`by_hand.py PORT FOLDER`: a FastAPI route with a dict of each user's and item's features."""

import sys
from math import log1p

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from pyarrow import parquet

port, folder = sys.argv[1:]
app = FastAPI()


def vocabulary(name):
    values = parquet.read_table(f"{folder}/sets/ranker/1/{name}.parquet")["value"].to_pylist()
    ids = {value: 2 + at for at, value in enumerate(values)}
    return lambda value: ids.get(value, 1)


def logs(*numbers):
    return [log1p(each or 0) for each in numbers]


country, brand, tag = map(vocabulary, ("country", "brand", "tag"))
users = {
    row["id"]: (logs(row["age"], row["spent"]), [country(row["country"])])
    for row in parquet.read_table(f"{folder}/users.parquet").to_pylist()
}
items = {
    row["id"]: (
        logs(row["price"], row["sold"]),
        [brand(row["brand"]), *map(tag, row["tags"].split("|")), 0],
    )
    for row in parquet.read_table(f"{folder}/items.parquet").to_pylist()
}
NO_USER, NO_ITEM = ([0.0, 0.0], [0]), ([0.0, 0.0], [0] * 5)


@app.post("/")
async def transform(request: Request):
    body = orjson.loads(await request.body())
    user_dense, user_sparse = users.get(body["context"]["user"], NO_USER)
    found = [items.get(row["item"], NO_ITEM) for row in body["rows"]]
    dense = [user_dense + each for each, _ in found]
    sparse = [user_sparse + each for _, each in found]
    return Response(orjson.dumps({"dense": dense, "sparse": sparse}), media_type="application/json")


uvicorn.run(
    app,
    host="127.0.0.1",
    port=int(port),
    log_level="error",
    access_log=False,
    timeout_keep_alive=600,
)
