"""Pipelines that all do the work of `benchmarks.work`.

Each module has `settings(cores)`, the options worth trying, and `batches(job, coco, cores,
**options)`, an endless stream of (images, classes): classes per anchor for the "retinanet" job,
and for "shapemask", per box for the others, and negative where there is no object.
"""
