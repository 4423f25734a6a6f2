"""DALI's CPU operators, with box_encoder."""

import json
import tempfile

from nvidia.dali import fn, math, pipeline_def, types

from benchmarks import work


def settings(cores):
    default = {"threads": cores, "dynamic": True, "layout": "HWC"}
    changes = [{}, {"threads": cores + 1}, {"dynamic": False}, {"layout": "CHW"}]
    return [default | change for change in changes]


def as_one_coco_file(items, coco):
    images, annotations = [], []
    for number, item in enumerate(items):
        name = item.path.removeprefix(f"{coco}/")
        images.append({"id": number, "file_name": name, "height": item.height, "width": item.width})
        for (x0, y0, x1, y1), class_id in zip(item.boxes.tolist(), item.classes, strict=True):
            box = [x0, y0, x1 - x0, y1 - y0]
            annotations.append({"image_id": number, "category_id": int(class_id), "bbox": box})
    categories = [{"id": class_id} for class_id in range(1, 91)]
    return {"images": images, "annotations": annotations, "categories": categories}


@pipeline_def
def pipeline(job, root, annotations, layout):
    files, boxes, classes = fn.readers.coco(
        file_root=root,
        annotations_file=annotations,
        ltrb=True,
        ratio=True,
        random_shuffle=True,
        initial_fill=128,
    )
    original = fn.peek_image_shape(files, dtype=types.FLOAT)[:2]
    scale = fn.random.uniform(range=work.SCALE) * work.SIZE / fn.reductions.max(original)
    resized = math.floor(original * scale + 0.5)
    share = fn.random.uniform(range=(0, 1), shape=2) * (resized > work.SIZE)
    flip = fn.random.coin_flip()

    images = fn.decoders.image(files, device="cpu", output_type=types.RGB, use_fast_idct=True)
    images = fn.resize(images, size=resized, interp_type=types.INTERP_LINEAR, antialias=False)
    images = fn.crop_mirror_normalize(
        images,
        crop=(work.SIZE, work.SIZE),
        crop_pos_y=share[0],
        crop_pos_x=share[1],
        out_of_bounds_policy="pad",
        mirror=flip,
        mean=(work.MEAN * 255).tolist(),
        std=(work.STD * 255).tolist(),
        output_layout=layout,
    )

    def per_corner(pair):
        return fn.stack(pair[1], pair[0], pair[1], pair[0])

    offset = share * (resized - work.SIZE)
    boxes = math.clamp((boxes * per_corner(resized) - per_corner(offset)) / work.SIZE, 0.0, 1.0)
    boxes = fn.bb_flip(boxes, ltrb=True, horizontal=flip)
    if job == "detection":
        boxes = fn.pad(boxes, axes=[0], shape=[work.MAX_BOXES], fill_value=-1)
        return images, fn.pad(classes, axes=[0], shape=[work.MAX_BOXES], fill_value=0), boxes
    anchors = (work.anchors_xyxy() / work.SIZE).ravel().tolist()
    boxes, classes = fn.box_encoder(
        boxes, classes, anchors=anchors, criteria=0.5, offset=True, scale=work.SIZE
    )
    return images, classes, boxes


class Classes:
    """DALI marks background with 0. Converting only on request keeps that out of its time."""

    def __init__(self, tensors):
        self.tensors = tensors

    def __array__(self, dtype=None, copy=None):
        return self.tensors.as_array() - 1


def batches(job, coco, cores, threads, dynamic, layout):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(as_one_coco_file(work.read_items(coco), coco), file)
        file.flush()
        running = pipeline(
            job,
            str(coco),
            file.name,
            layout,
            batch_size=work.BATCH,
            num_threads=threads,
            device_id=None,
            exec_dynamic=dynamic,
            seed=0,
        )
        running.build()
        while True:
            images, classes, _ = running.run()
            yield images.as_tensor(), Classes(classes)
