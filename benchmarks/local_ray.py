"""A Ray cluster on this machine that talks to nothing but loopback. The tests use it too."""

import contextlib
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, it makes a node take 127.0.0.1 on any system, and not look for a route out.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}


@contextlib.contextmanager
def local_ray(cpus: int | None = None) -> Iterator[Any]:
    """Gives the `ray` module, connected. Child processes find the cluster in RAY_ADDRESS."""
    if "ray" in sys.modules and sys.modules["ray"]._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("ray was imported before local_ray could keep it on loopback")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    with (
        mock.patch.dict(os.environ, _SETTINGS, GLOO_SOCKET_IFNAME=loopback),
        # Otherwise Ray saves a token in the home folder.
        mock.patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex()),
        # Short, because it holds Unix sockets.
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder,
        socket.socket() as deaf,
    ):
        import ray

        # Even with the dashboard and usage reports off, this process would ask each cloud's
        # metadata service where it runs. Tasks, Ray Data and Ray Train do not need it.
        with mock.patch("ray._private.node.Node.start_api_server"):
            cluster = ray.init(
                "local",
                num_cpus=cpus,
                num_gpus=0,
                resources={"TPU": 0},  # Ray asks the metadata service about one that it finds
                include_dashboard=False,
                object_store_memory=1 << 30,
                logging_level="warning",
                log_to_driver=False,
                _temp_dir=folder,
            )
        try:
            os.environ["RAY_ADDRESS"] = cluster.address_info["gcs_address"]
            # Ray Train waits for that process to give its address, but takes a refusal calmly.
            deaf.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{deaf.getsockname()[1]}"
            ray.experimental.internal_kv._internal_kv_put(
                "dashboard", address, namespace="dashboard"
            )
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars = context.print_on_execution_start = False
            yield ray
        finally:
            ray.shutdown()
