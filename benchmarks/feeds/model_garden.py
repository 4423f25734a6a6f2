"""The TensorFlow Model Garden's legacy parsers, in tf.data, from a TFRecord."""

import importlib.util
import sys
import tempfile
import types
from pathlib import Path

import tensorflow as tf
from pycocotools import mask as codec

from benchmarks import work


def settings(cores):
    return [{"calls": calls} for calls in (tf.data.AUTOTUNE, cores, 2 * cores)]


def skip_package_imports():
    """These packages' __init__ files import every model; the parsers need none of them."""
    root = Path(importlib.util.find_spec("official").origin).parent
    for name in ("official.core", "official.vision", "official.vision.configs"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(root.joinpath(*name.split(".")[1:]))]


def png_mask(polygons, item):
    mask = codec.decode(codec.merge(codec.frPyObjects(polygons, item.height, item.width)))
    return tf.io.encode_png(mask[..., None]).numpy()


def example(item, with_masks):
    def feature(kind, values):
        lists = {"bytes": tf.train.BytesList, "int64": tf.train.Int64List}
        listed = lists.get(kind, tf.train.FloatList)(value=list(values))
        return tf.train.Feature(**{f"{kind}_list": listed})

    corners = (item.boxes / [item.width, item.height, item.width, item.height]).T
    features = {
        "encoded": feature("bytes", [Path(item.path).read_bytes()]),
        "source_id": feature("bytes", [str(item.id).encode()]),
        "height": feature("int64", [item.height]),
        "width": feature("int64", [item.width]),
        "object/class/label": feature("int64", item.classes.tolist()),
    }
    if with_masks:
        features["object/mask"] = feature("bytes", [png_mask(p, item) for p in item.polygons])
    for name, values in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True):
        features[f"object/bbox/{name}"] = feature("float", values)
    named = tf.train.Features(feature={f"image/{key}": value for key, value in features.items()})
    return tf.train.Example(features=named).SerializeToString()


def legacy_parser(job, most_objects):
    """It pads to the data's largest count, as we do."""
    name = f"official.legacy.detection.dataloader.{job.replace('_', '')}_parser"
    anchors = (
        (2, 6, 1, [0.5, 1.0, 2.0], 8.0) if job == "mask_rcnn" else (3, 7, 3, [0.5, 1.0, 2.0], 4.0)
    )
    return importlib.import_module(name).Parser(
        [work.SIDES[job]] * 2, *anchors,
        aug_rand_hflip=True, aug_scale_min=work.SCALE[0], aug_scale_max=work.SCALE[1],
        max_num_instances=most_objects, use_bfloat16=False, mode="train",
        **({"include_mask": True} if job == "mask_rcnn" else {}),
    )  # fmt: skip


def detection_parser():
    """The same steps from the same helpers, ending before the anchors."""
    from official.legacy.detection.dataloader import tf_example_decoder
    from official.legacy.detection.utils import box_utils, input_utils

    decoder, size = tf_example_decoder.TfExampleDecoder(), [work.SIZE] * 2

    def parse(record):
        data = decoder.decode(record)
        image = input_utils.normalize_image(data["image"])
        image, boxes = input_utils.random_horizontal_flip(image, data["groundtruth_boxes"])
        boxes = box_utils.denormalize_boxes(boxes, tf.shape(image)[:2])
        image, info = input_utils.resize_and_crop_image(image, size, size, *work.SCALE)
        boxes = input_utils.resize_and_crop_boxes(boxes, info[2], info[1], info[3])
        keep = box_utils.get_non_empty_box_indices(boxes)
        return image, {
            name: input_utils.pad_to_fixed_size(tf.gather(values, keep), work.MAX_BOXES, -1)
            for name, values in (("boxes", boxes), ("cls_targets", data["groundtruth_classes"]))
        }

    return parse


def batches(job, coco, cores, calls):
    skip_package_imports()
    items = work.read_items(coco)
    most_objects = max(len(item.boxes) for item in items)
    parser = detection_parser() if job == "detection" else legacy_parser(job, most_objects)

    def parse(record):
        image, labels = parser(record)
        labels.pop("anchor_boxes", None)  # a copy per image is work that the others do not do
        return image if isinstance(image, dict) else {"image": image}, labels

    with tempfile.NamedTemporaryFile() as file:
        with tf.io.TFRecordWriter(file.name) as writer:
            for item in items:
                writer.write(example(item, with_masks="mask" in job))
        records = tf.data.TFRecordDataset(file.name).repeat().shuffle(128)
        parsed = records.map(parse, num_parallel_calls=calls, deterministic=False)
        for inputs, labels in parsed.batch(work.BATCH, drop_remainder=True).prefetch(2):
            yield (
                inputs["image"],
                inputs["gt_classes"] if job == "mask_rcnn" else labels["cls_targets"],
            )
