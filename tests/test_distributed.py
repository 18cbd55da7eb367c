"""ShardedTape, on a real cluster of processes on loopback."""

import os
import signal
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy.optimize import minimize

import reversediff as rd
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


def test_a_client_that_is_not_the_default(client):
    script = f"""
import numpy as np
from distributed import Client
from reversediff.distributed import ShardedTape

client = Client({client.scheduler.address!r}, set_as_default=False)
shards = [np.ones((5, 3)), client.submit(np.ones, (2, 3))]
assert ShardedTape(lambda w, X: np.sum(X @ w), 3, shards, client).value(np.ones(3)) == 21
client.close()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_dask_knows_how_large_a_shard_is(client):
    data = np.ones((50_000, 3))
    tape = ShardedTape(lambda w, X: np.sum(X @ w), 3, [data], client)
    assert tape.value(np.ones(3)) == data.size
    assert max(client.nbytes(summary=False).values()) >= data.nbytes


# Params

WEIGHT = rd.Param(1.0)
PENALTY = 1.0
ONES = [np.ones(2), np.ones(3), np.ones(4), np.ones(1)]


def weighted(x, data):
    return WEIGHT * PENALTY * x * data.sum()


class Imported:
    def loss(self, x, data):
        return weighted(x, data)


def in_a_closure(weight):
    return lambda x, data: weight * x * data.sum(), ONES


def in_a_method(weight):
    class Model:
        def loss(self, x, data):
            return weight * x * data.sum()

    return Model().loss, ONES


def in_the_shards(weight):
    return lambda x, data, held: held["w"] * x * data.sum(), [(d, {"w": weight}) for d in ONES]


PLACES = {
    "closure": in_a_closure,
    "method": in_a_method,
    "shards": in_the_shards,
    "global": lambda _: (weighted, ONES),
    "global of a method": lambda _: (Imported().loss, ONES),
    "global of a helper": lambda _: (lambda x, data: weighted(x, data), ONES),
}


@pytest.mark.parametrize("place", PLACES)
def test_params_are_read_at_each_call_and_nothing_is_sent_again(client, place):
    f, shards = PLACES[place](WEIGHT)
    WEIGHT.value = 2
    tape = ShardedTape(f, 1.0, shards, client)
    held = set(client.who_has())
    for weight in (2, 3, -1):
        WEIGHT.value = weight
        assert tape.value_and_gradient(0.5) == (5 * weight, 10 * weight)
    assert {key for key in client.who_has() if key.startswith("Shard")} <= held


def test_a_class_that_another_task_brings_again_keeps_its_params(client):
    f, shards = in_a_method(weight := rd.Param(2.0))
    tape = ShardedTape(f, 1.0, shards, client)
    client.run(f, 1.0, ONES[0])
    weight.value = 3
    assert tape.gradient(1.0) == 30


def test_a_spilled_shard_keeps_its_params(client):
    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()

    f, shards = in_a_closure(weight := rd.Param(2.0))
    tape = ShardedTape(f, 1.0, shards, client)
    client.run(spill)
    weight.value = 3
    assert tape.gradient(1.0) == 30


def test_workers_that_are_threads_leave_the_callers_class_alone():
    f, shards = in_a_method(weight := rd.Param(2.0))
    settings = {
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with Client(n_workers=1, threads_per_worker=2, **settings) as threads:
        tape = ShardedTape(f, 1.0, shards, threads)
        weight.value = 3
        assert tape.gradient(1.0) == 30
    assert type(f.__self__).loss is f.__func__


def test_the_grad_of_a_param_is_read_at_each_call(client):
    weight = rd.Param(2.0)
    tape = ShardedTape(lambda x, data: weight.grad * x * data.sum(), 1.0, ONES, client)
    for slope in (3, -1):
        weight.grad[...] = slope
        assert tape.gradient(1.0) == 10 * slope


# Other changes


def test_each_kind_of_change_is_followed(client):
    class Model:
        offset = 0.0

        def loss(self, x, data, table):
            return x * (helper(self.rates["a"] * scale) + self.offset) * table["w"] @ data[:1]

    model, scale, helper = Model(), 1.0, np.positive
    model.rates = {"a": np.ones(1)}
    shards = [(np.ones(2), {"w": 1.0}), (np.ones(3), {"w": 2.0})]
    tape = ShardedTape(model.loss, 1.0, shards, client)

    def check():
        want = sum(model.loss(1.0, *shard) for shard in shards)
        assert tape.value_and_gradient(0.5) == (want / 2, want)

    scale = 2.0
    check()
    helper = np.square
    check()
    model.rates["a"][0] = 3
    check()
    Model.offset = 5.0
    check()
    model.offset = 7.0
    check()
    shards[1][0][0] = 4
    check()
    shards[0][1]["w"] = -1.0
    check()


def test_shards_on_the_workers_outlast_a_change_and_a_new_param(client):
    held = {"weight": 1.0}
    futures = client.map(load, LENGTHS)
    tape = ShardedTape(lambda w, X, y: held["weight"] * loss(w, X, y), 3, futures, client)
    del futures
    held["weight"] = rd.Param(2.0)
    assert_close(tape.gradient(np.zeros(3)), -2 * X.T @ Y)
    deployment, held["weight"].value = tape._deployment, 3
    assert_close(tape.gradient(np.zeros(3)), -3 * X.T @ Y)
    assert tape._deployment is deployment


def test_a_later_change_to_an_imported_global_is_refused_while_it_lasts(client, monkeypatch):
    WEIGHT.value = 1
    tape = ShardedTape(weighted, 1.0, ONES, client)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "PENALTY", 2.0)
        for _ in range(2):
            with pytest.raises(rd.ReverseDiffError, match=r"test_distributed\.PENALTY"):
                tape.gradient(1.0)
    assert tape.gradient(1.0) == 10


def test_a_change_in_an_installed_package_is_refused(client, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "installed_model.py").write_text(
        "RATES = [1.0]\ndef loss(x, data): return RATES[0] * x * data.sum()"
    )
    monkeypatch.syspath_prepend(folder)
    client.run(lambda: sys.path.append(str(folder)))
    module = __import__("installed_model")
    tape = ShardedTape(module.loss, 1.0, ONES, client)
    module.RATES[0] = 2.0
    with pytest.raises(rd.ReverseDiffError, match=r"installed_model\.RATES"):
        tape.gradient(1.0)
    module.RATES[0] = 1.0
    assert tape.gradient(1.0) == 10
    module.RATES = [3.0]
    with pytest.raises(rd.ReverseDiffError, match=r"installed_model\.RATES"):
        tape.gradient(1.0)


@pytest.mark.parametrize("f", [weighted, Imported().loss], ids=["function", "method"])
def test_a_global_that_workers_import_otherwise_is_refused(client, f, monkeypatch):
    WEIGHT.value = 1
    monkeypatch.setitem(globals(), "PENALTY", 2.0)
    with pytest.raises(rd.ReverseDiffError, match=r"test_distributed\.PENALTY.*pickle_by_value"):
        ShardedTape(f, 1.0, ONES, client)
    cloudpickle.register_pickle_by_value(module := sys.modules[__name__])
    try:
        assert ShardedTape(f, 1.0, ONES, client).gradient(1.0) == 20
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def test_draws_that_every_worker_would_repeat_are_refused(client):
    rng = np.random.default_rng(0)
    with pytest.raises(rd.ImpureFunctionError):
        ShardedTape(lambda x, data: x * rng.normal(), 1.0, ONES, client).value(1.0)
