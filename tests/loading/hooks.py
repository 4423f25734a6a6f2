"""A recipe that runs a test's own code in each row, on the thread that makes the row."""

from dataclasses import replace

import evenfeed as ef
from evenfeed.targets.base import Target


def hooked(hook, *arguments, **options):
    """A `Detection` that calls `hook(item)`."""

    class Hook(Target):
        def fields(self, canvas):
            return {}

        def write_row(self, plan, row, sources, buffers):
            hook(sources[plan.own_images()[row]].item)

    class Hooked(ef.recipes.Detection):
        def _build(self, dataset):
            pipeline = super()._build(dataset)
            return replace(pipeline, targets=[*pipeline.targets, Hook()])

    return Hooked(*arguments, **options)
