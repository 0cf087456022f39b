"""On a real Ray cluster of two nodes, started on loopback.

Ray listens on every interface and probes for cloud metadata, so these run only where loopback is
the one interface that is up. scripts/test makes such a network namespace.
"""

import os
import threading
import time

import psutil
import pytest

import whenwhere as ww
from whenwhere.experiments.cluster_batch import recommend_on_cluster

if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
    pytest.skip("needs a network of its own", allow_module_level=True)
ray = pytest.importorskip("ray")


@pytest.fixture(scope="module")
def address():
    from ray.cluster_utils import Cluster

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(
            num_cpus=1,
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            object_store_memory=2**27,
        )
    ray.init(cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
    yield cluster.address
    ray.shutdown()
    cluster.shutdown()


def kill_a_busy_worker(killed):
    deadline = time.monotonic() + 60
    while not killed and time.monotonic() < deadline:
        for process in psutil.Process().children(recursive=True):
            try:
                if "_remote_attempt" in " ".join(process.cmdline()):
                    process.kill()
                    return killed.append(process.pid)
            except psutil.Error:
                pass
        time.sleep(0.02)
    return None


def test_compare_equals_the_serial_run_though_a_worker_is_killed(address, parts):
    models, options, killed = (
        [ww.configure("mf", {"epochs": 4, "dim": 8})],
        {"seeds": 2, "per": "user"},
        [],
    )
    threading.Thread(target=kill_a_busy_worker, args=(killed,), daemon=True).start()
    spread = ww.compare(parts.train, models, ray=address, **options)
    serial = ww.compare(parts.train, models, isolate=False, **options)
    assert killed
    assert not spread.failures
    for label, tables in serial.requests.items():
        assert all(
            one.equals(other) for one, other in zip(tables, spread.requests[label], strict=True)
        )


def test_tune_and_batch_lists_equal_the_serial_ones(address, parts, fitted):
    options = {"trials": 3, "per": "user"}
    assert ww.tune(parts.train, "ease", ray=address, **options) == ww.tune(
        parts.train, "ease", **options
    )
    recommender, requests = fitted("ease"), parts.test.to_polars().head(350)
    assert recommend_on_cluster(recommender, requests, 5, address).equals(
        recommender.recommend_many(requests, 5)
    )


def test_a_paper_s_study_equals_the_serial_one(address):
    events = ww.read(ww.generate(1500, 30, 80).events)
    spread, serial = (ww.reproduce("ta-gccf", events, quick=True, ray=at) for at in (address, None))
    assert not spread.failures
    for label in ("NGCF", "SVD-GCN", "TA-GCCF", "-A"):
        assert spread.mean(label, "ndcg") == pytest.approx(serial.mean(label, "ndcg"))
