"""Recognising the classes of `torch.utils.data`, without importing torch."""


def is_torch_sampler(x: object) -> bool:
    return any(kind.__module__ == "torch.utils.data.sampler" for kind in type(x).__mro__)
