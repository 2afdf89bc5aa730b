"""The floor for small calls: a one-worker FastAPI route that only echoes its body."""

import sys

import uvicorn
from fastapi import FastAPI, Request, Response

app = FastAPI()


@app.post("/echo")
async def echo(request: Request):
    return Response(await request.body(), media_type="application/x-npy")


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error", access_log=False)
