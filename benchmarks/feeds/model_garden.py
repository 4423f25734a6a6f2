"""The TensorFlow Model Garden's legacy RetinaNet parser, in tf.data, from a TFRecord."""

import importlib.util
import sys
import tempfile
import types
from pathlib import Path

import tensorflow as tf

from benchmarks import work


def settings(cores):
    return [{"calls": calls} for calls in (tf.data.AUTOTUNE, cores, 2 * cores)]


def skip_package_imports():
    """These packages' __init__ files import every model; the parsers need none of them."""
    root = Path(importlib.util.find_spec("official").origin).parent
    for name in ("official.core", "official.vision", "official.vision.configs"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(root.joinpath(*name.split(".")[1:]))]


def example(item):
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
    for name, values in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True):
        features[f"object/bbox/{name}"] = feature("float", values)
    named = tf.train.Features(feature={f"image/{key}": value for key, value in features.items()})
    return tf.train.Example(features=named).SerializeToString()


def retinanet_parser():
    from official.legacy.detection.dataloader import retinanet_parser

    return retinanet_parser.Parser(
        [work.SIZE] * 2, 3, 7, 3, [0.5, 1.0, 2.0], 4.0,
        aug_rand_hflip=True, aug_scale_min=work.SCALE[0], aug_scale_max=work.SCALE[1],
        use_bfloat16=False, mode="train",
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
    parser = retinanet_parser() if job == "retinanet" else detection_parser()

    def parse(record):
        image, labels = parser(record)
        labels.pop("anchor_boxes", None)  # a copy per image is work that the others do not do
        return image, labels

    with tempfile.NamedTemporaryFile() as file:
        with tf.io.TFRecordWriter(file.name) as writer:
            for item in work.read_items(coco):
                writer.write(example(item))
        records = tf.data.TFRecordDataset(file.name).repeat().shuffle(128)
        parsed = records.map(parse, num_parallel_calls=calls, deterministic=False)
        for images, labels in parsed.batch(work.BATCH, drop_remainder=True).prefetch(2):
            yield images, labels["cls_targets"]
