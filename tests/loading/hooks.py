"""A recipe that runs a test's own code in each row, on the thread that makes the row."""

import evenfeed as ef
from evenfeed.targets.base import Target


def hooked(hook, *arguments, **options):
    """A `Detection` that calls `hook(item)`."""

    class Hook(Target):
        def fields(self, canvas):
            return {}

        def write_row(self, plan, row, buffers):
            hook(plan.sources[row].item)

    class Hooked(ef.recipes.Detection):
        def _build(self, dataset):
            pipeline = super()._build(dataset)
            pipeline.row_targets.append(Hook())
            return pipeline

    return Hooked(*arguments, **options)
