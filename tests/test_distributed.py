"""ShardedTape, on a real cluster of processes on loopback."""

import os
import signal

import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy.optimize import minimize

from reversediff.distributed import ShardedTape
from tests.support import assert_close


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        yield client


def loss(w, X, y):
    return 0.5 * np.sum((X @ w - y) ** 2)


def load(rows):
    rng = np.random.default_rng(rows)
    return rng.normal(size=(rows, 3)), rng.normal(size=rows)


LENGTHS = [50, 7, 120, 31]
SHARDS = [load(rows) for rows in LENGTHS]
X, Y = map(np.concatenate, zip(*SHARDS, strict=True))


def test_uneven_shards_are_summed_and_never_move(client):
    tape, w = ShardedTape(loss, 3, SHARDS, client), np.array([1.0, -2.0, 0.5])
    value, gradient = tape.value_and_gradient(w)
    assert_close(value, loss(w, X, Y), 1e-13)
    assert_close(tape.value(w), loss(w, X, Y), 1e-13)
    assert_close(gradient, X.T @ (X @ w - Y), 1e-13)
    out = np.empty(3)
    for _ in range(5):
        assert tape.gradient(w, out=out) is out and np.array_equal(out, gradient)
    transfers = client.run(lambda dask_worker: len(dask_worker.transfer_incoming_log))
    assert list(transfers.values()) == [0, 0]
    assert all(client.has_what().values())


def test_shards_made_on_the_workers_and_a_nested_input(client):
    point = {"w": np.ones(3), "shift": 2.0}
    futures = client.map(load, LENGTHS)
    tape = ShardedTape(lambda p, X, y: loss(p["w"], X, y - p["shift"]), point, futures, client)
    assert_close(tape.gradient(point)["shift"], np.sum(X.sum(axis=1) + 2 - Y))


def test_mistakes_reach_the_caller(client):
    with pytest.raises(ValueError, match="at least one shard"):
        ShardedTape(loss, 3, [], client)
    with pytest.raises(ValueError, match="matmul"):
        ShardedTape(loss, np.ones(4), SHARDS, client)
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        ShardedTape(loss, 3, SHARDS, client).value(np.ones(4))


def test_a_fit_survives_a_killed_worker(client):
    tape = ShardedTape(loss, 3, SHARDS, client)
    victims = list(client.run(os.getpid).values())[:1]

    def kill_one(w):
        while victims:
            os.kill(victims.pop(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)

    fit = minimize(tape.value_and_gradient, np.zeros(3), jac=True, callback=kill_one)
    assert not victims and fit.nit > 1
    assert_close(fit.x, np.linalg.lstsq(X, Y)[0], 1e-6)
