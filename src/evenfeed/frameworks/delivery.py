"""Choosing how batches are delivered. Other packages import all of delivery from here."""

from typing import Any

from evenfeed.frameworks.arrays import checked_backend
from evenfeed.frameworks.delivery_base import Batch as Batch
from evenfeed.frameworks.delivery_base import Delivery as Delivery
from evenfeed.frameworks.delivery_base import is_text as is_text
from evenfeed.frameworks.delivery_base import new_block as new_block


def delivery_for(framework: str, device: Any) -> Delivery:
    checked_backend(framework)
    if framework == "jax":
        from evenfeed.frameworks.jax_delivery import JaxDelivery

        return JaxDelivery(framework, device)
    if framework == "torch" and (type(device) is int or str(device).startswith("cuda")):
        from evenfeed.frameworks.cuda_delivery import CudaDelivery

        return CudaDelivery(framework, device)
    return Delivery(framework, device)
