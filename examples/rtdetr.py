"""Train a small RT-DETR from Hugging Face Transformers, without its image processor, and score it.

Run `python examples/rtdetr.py [DATA]`. DATA has a "train" and a "val" split, and is by default the
demo dataset.
"""

import torch
from detector_runs import parse_arguments, report
from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

import evenfeed as ef

BATCH = 8


def small_rtdetr(classes):
    widths = [16, 32, 64, 128]
    backbone = RTDetrResNetConfig(
        embedding_size=16,
        hidden_sizes=widths,
        depths=[1] * 4,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        num_labels=classes,
        encoder_in_channels=widths[1:],
        decoder_in_channels=[64] * 3,
        **dict.fromkeys(("encoder_hidden_dim", "d_model"), 64),
        **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 128),
        decoder_layers=2,
        num_queries=30,
        num_denoising=20,
    )
    return RTDetrForObjectDetection(config)


def train(data, size, steps, device):
    torch.manual_seed(0)
    model = small_rtdetr(len(data.classes)).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=max(steps, 4))
    epochs = steps * BATCH // len(data)
    augment = ef.ops.rtdetr(until=int(0.8 * epochs) + 1)
    recipe = ef.recipes.RTDetr(size, sizes=[size - 32, size, size + 32], augment=augment)
    loader = ef.Loader(
        data, recipe, BATCH, strategy=ef.RepeatFactor(data), framework="torch", device=device
    )
    for step, batch in enumerate(loader.steps(steps), 1):
        loss = model(batch["pixel_values"], labels=batch["labels"]).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        print(f"step {step} loss {loss:.3f}")
    return model.eval()


@torch.no_grad()
def detect(model, data, size, device):
    recipe = ef.recipes.RTDetr(size, mode="eval")
    loader, results = ef.Loader(data, recipe, BATCH, framework="torch", device=device), []
    for batch in loader:
        outputs = model(batch["pixel_values"])
        scores, classes = outputs.logits.sigmoid().max(dim=-1)
        boxes = outputs.pred_boxes * size
        results += loader.to_coco(batch, boxes, scores, classes, box_format="cxcywh")
    return results


if __name__ == "__main__":
    run = parse_arguments(__doc__, size=128, steps=1000)
    model = train(run.train, run.size, run.steps, run.device)
    report(run, detect(model, run.val, run.size, run.device))
