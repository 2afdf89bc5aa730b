"""The example that trains a model, and the one in Go that serves it."""

import json
import math
import sys

import farmhash
import pyarrow as pa
import pytest

from tensorops import Client
from tests.support.programs import output
from tests.support.server import ROOT


@pytest.mark.parametrize("transport", ["rest", pytest.param("grpc", marks=pytest.mark.tools)])
def test_the_loss_falls(server, transport):
    printed = output(
        sys.executable, "examples/click_model/train.py", server.url(transport), OMP_NUM_THREADS="1"
    )
    losses = [float(line.split()[-1]) for line in printed.splitlines()]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.8 * losses[0] < math.log(2)


@pytest.mark.tools
def test_go_gets_the_trainer_s_ids(server):
    clicks = ["item_3", "item_14", "item_15", "item_92"]
    row = {"user_id": 2**60 + 7, "site": None, "item": "item_65", "clicks": clicks}
    other = {"user_id": None, "site": "shop", "item": "item_1", "clicks": None}
    features = json.loads((ROOT / "examples/click_model/features.json").read_text())
    with Client(server.grpc) as ops:
        batch = ops.transform(pa.Table.from_pylist([other, row]), features)
    ids = {name: each[1].tolist() for name, each in batch.items()}
    assert ids["user"] == 1 + farmhash.fingerprint64(str(2**60 + 7)) % 4095

    printed = output("go", "run", "examples/go/main.go", server.http, CGO_ENABLED="0")
    assert printed.splitlines() == [f"{name} {each}".replace(",", "") for name, each in ids.items()]
