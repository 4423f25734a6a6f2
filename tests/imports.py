"""Writes the files of annotation tools and of Hugging Face, without evenfeed's readers."""

import base64
import io
import json

from tests.builders import encoded, noise

TABLE = (
    "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    "a.jpg,60,40,cat,4,6.5,14,18\n"
    "b.jpg,60,40,dog,30,2,58,39\n"
    "a.jpg,60,40,dog,0,1,20,30\n"
)
IMAGES = {"a.jpg": None, "b.jpg": None}
KITTI_ROW = "{} 0.00 0 -1.58 {} 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"


def as_base64(pixels):
    return base64.b64encode(encoded(pixels, "PNG")).decode()


def shape(kind="rectangle", points=((4, 6), (14, 18)), label="cat", **more):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None} | more


def labelme_file(*shapes, image="a.jpg", **more):
    sides = {"imageHeight": 40, "imageWidth": 60}
    return json.dumps({"flags": {}, "shapes": shapes, "imagePath": image, **sides} | more)


def cvat_file(shapes, image="a.jpg"):
    labels = "".join(f"<label><name>{name}</name></label>" for name in ("dog", "cat"))
    return (
        f"<annotations><version>1.1</version><meta><job><labels>{labels}</labels></job></meta>"
        f'<image id="0" name="{image}" width="60" height="40">{shapes}</image></annotations>'
    )


def studio_result(kind, id="r", **value):
    sides = {"original_width": 60, "original_height": 40}
    return {"id": id, "from_name": "label", "type": kind, **sides, "value": value}


def studio_task(*results, image="/data/upload/1/a.jpg"):
    return {"data": {"image": image}, "annotations": [{"result": results}]}


def json_lines(*rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def image_rows(count):
    """Rows with an embedded image each, whose boxes can only be (x, y, width, height)."""
    return [
        {
            "image_id": 100 + n,
            "image": {"bytes": encoded(noise(40, 60, seed=n), "PNG"), "path": f"{n}.png"},
            "objects": {"bbox": [[1.0, 2, 20, 30], [40.0, 20, 10, 5 + n % 9]], "category": [1, 0]},
        }
        for n in range(count)
    ]


def table_bytes(rows, suffix=".parquet", names=("cat", "dog"), **options):
    """A Parquet or Arrow file, with the class names where Hugging Face keeps them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    classes = {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "List"}
    notes = json.dumps({"info": {"features": {"objects": {"category": classes}}}})
    table, file = pa.Table.from_pylist(rows, metadata={"huggingface": notes}), io.BytesIO()
    if suffix == ".parquet":
        pq.write_table(table, file, **options)
    else:
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table, max_chunksize=3)
    return file.getvalue()
