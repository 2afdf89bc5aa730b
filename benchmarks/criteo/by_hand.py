"""`by_hand.py PORT FOLDER`: the recipe as a FastAPI route, with a dict for each vocabulary."""

import sys
from math import log1p

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from pyarrow import parquet

NUMBERS, IDS = [f"i{n}" for n in range(1, 14)], [f"c{n}" for n in range(1, 27)]
port, folder = sys.argv[1:]
app, vocabularies = FastAPI(), []
for name in IDS:
    values = parquet.read_table(f"{folder}/{name}.parquet")["value"].to_pylist()
    known = {None: 0, "": 0} | {value: 2 + at for at, value in enumerate(values)}
    vocabularies.append((name, known.get))


@app.post("/")
async def transform(request: Request):
    rows = orjson.loads(await request.body())["rows"]
    dense = [[log1p(max(row.get(name) or 0, 0)) for name in NUMBERS] for row in rows]
    sparse = [find(row.get(name), 1) for name, find in vocabularies for row in rows]
    return Response(orjson.dumps({"dense": dense, "sparse": sparse}), media_type="application/json")


uvicorn.run(
    app,
    host="127.0.0.1",
    port=int(port),
    log_level="error",
    access_log=False,
    timeout_keep_alive=600,
)
