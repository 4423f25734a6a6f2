"""Every format that `load_dataset` reads: how it is recognised, and its reader."""

from evenfeed.formats import class_folders, cvat, label_studio, labelme, tar_shards, text_rows, voc
from evenfeed.formats.coco import reader as coco
from evenfeed.formats.coco.evidence import COCO
from evenfeed.formats.hugging_face import reader as hugging_face
from evenfeed.formats.masks import reader as label_maps
from evenfeed.formats.masks.search import MASKS
from evenfeed.formats.tables import csv_reader
from evenfeed.formats.tfrecord import reader as tfrecord
from evenfeed.formats.tfrecord.records import TFRECORD
from evenfeed.formats.yolo import reader as yolo
from evenfeed.formats.yolo.evidence import YOLO

# Messages name the formats in this order.
_FORMATS = [
    (COCO, coco.read),
    (YOLO, yolo.read),
    (voc.VOC, voc.read),
    (TFRECORD, tfrecord.read),
    (class_folders.CLASS_FOLDERS, class_folders.read),
    (text_rows.DOTA, text_rows.read_dota),
    (MASKS, label_maps.read),
    (labelme.LABELME, labelme.read),
    (csv_reader.CSV, csv_reader.read),
    (hugging_face.HUGGING_FACE, hugging_face.read),
    (cvat.CVAT, cvat.read),
    (label_studio.LABEL_STUDIO, label_studio.read),
    (text_rows.KITTI, text_rows.read_kitti),
    (tar_shards.TAR_SHARDS, tar_shards.read),
]
EVIDENCE = tuple(evidence for evidence, _ in _FORMATS)
READERS = {evidence.format: read for evidence, read in _FORMATS}
