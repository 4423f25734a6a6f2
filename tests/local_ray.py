"""A Ray cluster that talks to nothing but 127.0.0.1."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock


@contextmanager
def local_ray(cores):
    """Ray must not have been imported yet, since it reads its settings then."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks three clouds' metadata servers where it is, even with its
        # usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        settings = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "HOME": home,
            "PYTHONPATH": os.pathsep.join(
                filter(None, [os.getenv("PYTHONPATH"), str(Path(__file__).parents[1])])
            ),
        }
        with mock.patch.dict(os.environ, settings):
            import ray

            assert ray.util.get_node_ip_address() == "127.0.0.1"
            ray.init(
                "local",
                num_cpus=cores,
                include_dashboard=False,
                object_store_memory=2**30,
                _temp_dir=home,
            )
            try:
                yield ray
            finally:
                ray.shutdown()


@contextmanager
def second_node(ray, cores):
    """Inside `local_ray`, another node of its cluster. Gives its id, and a function that kills it.

    Only the head node would ask the clouds' metadata servers, and `local_ray` has started that.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    address = ray.get_runtime_context().gcs_address
    assert address.startswith("127.0.0.1:")
    settings = RayParams(
        gcs_address=address,
        node_ip_address="127.0.0.1",
        num_cpus=cores,
        num_gpus=0,
        object_store_memory=2**27,
        include_log_monitor=False,
        # The system chooses free ports.
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    node = Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=False)

    def kill():
        node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)

    try:
        ray._private.services.wait_for_node(address, node.plasma_store_socket_name, 120)
        yield node.node_id, kill
    finally:
        kill()
