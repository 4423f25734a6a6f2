"""A Ray cluster of one node that talks to nothing but 127.0.0.1."""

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
