"""Several devices and hosts, which are processes on this machine's loopback interface."""

import functools
import os
import socket
import subprocess
import sys
import time

import keras
import numpy as np
import pytest

from tests import helpers
from tests.training import worker

requires_jax = pytest.mark.skipif(helpers.BACKEND != "jax", reason="`keras.distribution` needs JAX")
train_on_one_device = functools.cache(worker.train_model)


def start_worker(*arguments, devices=1):
    command = [sys.executable, "-m", "tests.training.worker", *map(str, arguments)]
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(command, env=env)


def kill_processes(*processes):
    for process in processes:
        process.kill()
        process.wait()


def find_free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def assert_matches_one_device(results):
    for level in ("graph", "node"):
        np.testing.assert_allclose(
            results[level], train_on_one_device(level), atol=1e-5, err_msg=level
        )


@pytest.mark.slow
@requires_jax
def test_two_devices_match_one_device(tmp_path):
    assert start_worker(tmp_path, devices=2).wait() == 0
    with np.load(tmp_path / "0.npz") as results:
        assert_matches_one_device(results)
        np.testing.assert_allclose(results["sets"], worker.train_on_sets(), atol=1e-5)
        assert set(results["kinds"]) == {"all-reduce"}
        assert results["sizes"].max() == worker.WIDTH**2  # the largest weight
        assert "`add_loss` terms depend on the graphs" in results["errors"][0]
        assert "cannot be sharded" in results["errors"][1]
        assert np.abs(results["dropout_outputs"][0] - results["dropout_outputs"][1]).max() > 0.01


@pytest.mark.slow
@requires_jax
def test_two_hosts_restart_after_host_failure(tmp_path):
    address = find_free_address()
    survivor, killed = start_worker(tmp_path, address, 0), start_worker(tmp_path, address, 1, 2)
    try:
        assert killed.wait(200) == -9
        metadata_path = tmp_path / "backup-0" / "training_metadata.json"
        for _ in range(100):
            if metadata_path.exists() and '"epoch": 2' in metadata_path.read_text():
                break
            time.sleep(0.1)
        time.sleep(2)  # in which the survivor must not corrupt its backup
    finally:
        kill_processes(survivor, killed)  # as a scheduler stops a job that has lost a worker

    address = find_free_address()
    hosts = [start_worker(tmp_path, address, host) for host in range(2)]
    try:
        assert [host.wait(200) for host in hosts] == [0, 0]
    finally:
        kill_processes(*hosts)
    for host in range(2):
        with np.load(tmp_path / f"{host}.npz") as results:
            assert results["epochs"].tolist() == [2]
            assert "resume at different epochs" in str(results["epoch_error"])
            assert_matches_one_device(results)


@requires_jax
def test_model_parallelism_is_rejected():
    mesh = keras.distribution.DeviceMesh(
        (1, 1), ["batch", "model"], keras.distribution.list_devices()[:1]
    )
    model = worker.build_model("graph")
    distribution = keras.distribution.ModelParallel(layout_map=keras.distribution.LayoutMap(mesh))
    with distribution.scope(), pytest.raises(ValueError, match="DataParallel"):
        model.fit(worker.GRAPHS)


@pytest.mark.slow
@pytest.mark.skipif(helpers.BACKEND != "tensorflow", reason="`tf.distribute` needs TensorFlow")
def test_tf_distribute_is_rejected():
    script = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from tests.training import worker
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    model = worker.build_model("graph")
model.fit(worker.GRAPHS)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "cannot run under `tf.distribute`. Several devices need the JAX backend" in run.stderr
