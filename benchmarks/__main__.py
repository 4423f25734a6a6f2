"""Runs the benchmarks and prints their ratios. Exits 1 if a target is missed. Linux only."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks.aiming import (
    aim_and_forecast,
    aim_and_forecast_of_maps,
    aim_on_aquarium,
    aim_on_taco,
)
from benchmarks.arrays import arrow_labels, compiled_points
from benchmarks.balance import balance
from benchmarks.caching import (
    automatic_cache,
    later_rtdetr,
    later_segmentation,
    later_yolo,
    mosaic_decodes,
    tiny_images,
)
from benchmarks.classifiers import imagenet, imagenet_accuracy
from benchmarks.commands import inspecting
from benchmarks.decoding import other_photos, tiff_tiles
from benchmarks.detectors import (
    rtdetr,
    yolo,
    yolo_memory,
    yolo_pose_and_obb,
    yolo_ranks,
    yolo_recipes,
    yolo_resuming,
)
from benchmarks.exchange import duplicate_scale, duplicates, save_memory
from benchmarks.formats import growth, s3, tfrecords, yolo_labels
from benchmarks.gil import gil, gil_from_the_cache
from benchmarks.importing import (
    box_table_memory,
    json_lines,
    many_boxes,
    many_labels,
    table_epochs,
)
from benchmarks.label_maps import large_crops, pixel_counts, segmentation
from benchmarks.lengths import length_scale, lengths
from benchmarks.likeness import likeness
from benchmarks.memory import memory
from benchmarks.own_pieces import large_pastes, own_pieces
from benchmarks.reading import reading
from benchmarks.release import (
    python_calls,
    release_cached,
    release_first_run,
    release_reading,
    release_recipes,
)
from benchmarks.rendering import crowded_images, deep_warp, large_mosaics
from benchmarks.results import print_ratios
from benchmarks.samplers import sampler_scale, samplers
from benchmarks.scoring import scoring
from benchmarks.shards import shard_epochs, shard_indexing
from benchmarks.splitting import release_splitting
from benchmarks.startup import first_run, startup
from benchmarks.streams import balanced_stream, points, reservoirs, splits
from benchmarks.throughput import cached, detection, masks, other_models, retinanet, scaling
from benchmarks.tiling import jpeg_tiles, tile_scale
from benchmarks.training import cost, frameworks, interference, ray, resuming

# Each is called with its folder, the number of cores, and the number of rounds.
BY_FOLDER = {
    "coco": (
        yolo,
        yolo_pose_and_obb,
        yolo_recipes,
        imagenet,
        rtdetr,
        later_yolo,
        later_rtdetr,
        automatic_cache,
        mosaic_decodes,
        tiny_images,
        gil_from_the_cache,
        aim_and_forecast,
        yolo_ranks,
        yolo_memory,
        yolo_resuming,
        likeness,
        retinanet,
        detection,
        masks,
        other_models,
        scaling,
        gil,
        memory,
        startup,
        first_run,
        reading,
        inspecting,
        save_memory,
        duplicates,
        duplicate_scale,
        scoring,
        jpeg_tiles,
        tile_scale,
        yolo_labels,
        growth,
        tfrecords,
        table_epochs,
        many_boxes,
        many_labels,
        json_lines,
        box_table_memory,
        shard_epochs,
        shard_indexing,
        s3,
        cached,
        ray,
        frameworks,
        resuming,
        interference,
        cost,
        release_recipes,
        release_cached,
        release_reading,
        release_splitting,
        release_first_run,
        python_calls,
        own_pieces,
        large_pastes,
        other_photos,
        deep_warp,
        crowded_images,
        tiff_tiles,
    ),
    "longtail": (
        balance,
        aim_on_taco,
        samplers,
        sampler_scale,
        balanced_stream,
        points,
        reservoirs,
        splits,
        arrow_labels,
        compiled_points,
    ),
    "camvid": (
        segmentation,
        later_segmentation,
        pixel_counts,
        large_crops,
        large_mosaics,
        aim_and_forecast_of_maps,
    ),
    "aquarium": (
        aim_on_aquarium,
        imagenet_accuracy,
    ),
    "speech": (lengths, length_scale),
}
BENCHMARKS = {each.__name__: (each, folder) for folder in BY_FOLDER for each in BY_FOLDER[folder]}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("coco", type=Path, help="a folder with annotations, train2017 and val2017")
    parser.add_argument(
        "longtail", type=Path, nargs="?", help="a folder with taco, lvis and coco_voc_lt"
    )
    parser.add_argument("speech", type=Path, nargs="?", help="a folder with nchlt_zulu")
    parser.add_argument("camvid", type=Path, nargs="?", help="a folder with train and trainannot")
    parser.add_argument("aquarium", type=Path, nargs="?", help="Roboflow's Aquarium dataset")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    chosen = [BENCHMARKS[name] for name in arguments.only]
    folders = {name: getattr(arguments, name) for _, name in chosen}
    for name, folder in folders.items():
        if folder is None:
            parser.error(f"give the {name} folder, or choose other benchmarks with --only")
        if not folder.is_dir():
            parser.error(f"the {name} folder, {folder}, does not exist")

    # Every process started from here inherits the cores, and the settings that keep it offline.
    cores = sorted(os.sched_getaffinity(0))[: arguments.cores]
    os.sched_setaffinity(0, cores)
    os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3", HF_HUB_OFFLINE="1")
    os.environ["PYTHONWARNINGS"] = "ignore:This DataLoader will create"

    ratios = [
        ratio
        for benchmark, folder in chosen
        for ratio in benchmark(folders[folder].resolve(), len(cores), arguments.rounds)
    ]
    print_ratios(ratios)
    return 0 if all(ratio.is_met for ratio in ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
