"""The vision models of Transformers, trained and evaluated by its Trainer on Loaders."""

from itertools import islice

import numpy as np
import pytest

import evenfeed as ef
from evenfeed import recipes
from tests.annotations.painted import regions
from tests.builders import noise, refused_as_argument, shapes_dataset

pytestmark = pytest.mark.framework

OBJECTS = shapes_dataset(5)
PHOTOS = ef.Dataset.from_arrays([noise(40, 48, n) for n in range(5)], labels=[0, 1, 2, 1, 0])


def tiny(name):
    torch, hf = map(pytest.importorskip, ("torch", "transformers"))
    torch.manual_seed(0)
    stages = {"depths": [1] * 4, "hidden_sizes": [32] * 4, "embedding_size": 8}
    narrow = {"decoder_layers": 2, "encoder_layers": 1, "num_queries": 8, "num_labels": 4}
    if name == "ViT":
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
        config = hf.ViTConfig(image_size=32, num_hidden_layers=1, num_labels=3, **sizes)
        return hf.ViTForImageClassification(config)
    if name == "Segformer":
        config = hf.SegformerConfig(num_labels=4, depths=[1] * 4, decoder_hidden_size=16)
        return hf.SegformerForSemanticSegmentation(config)
    if name == "Mask2Former":
        backbone = hf.ResNetConfig(out_indices=[1, 2, 3, 4], **stages)
        sizes = dict.fromkeys(("feature_size", "mask_feature_size", "hidden_dim"), 32)
        sizes |= {"dim_feedforward": 32, "encoder_feedforward_dim": 32, "train_num_points": 64}
        config = hf.Mask2FormerConfig(backbone_config=backbone, **narrow, **sizes)
        return hf.Mask2FormerForUniversalSegmentation(config)
    narrow |= {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    if name != "Detr":
        narrow |= dict.fromkeys(("encoder_in_channels", "decoder_in_channels"), [32] * 3)
        narrow |= {"encoder_hidden_dim": 32, "num_denoising": 8}
    backbone = hf.ResNetConfig(out_indices=[4] if name == "Detr" else [2, 3, 4], **stages)
    config = getattr(hf, f"{name}Config")(backbone_config=backbone, **narrow)
    return getattr(hf, f"{name}ForObjectDetection")(config)


@pytest.fixture
def trainer_of(tmp_path):
    def make(name, data, recipe, metrics=None, train=None, base=None, **settings):
        model, hf = tiny(name), pytest.importorskip("transformers")
        quiet = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}
        return ef.adapters.transformers.trainer(base=base)(
            model,
            hf.TrainingArguments(tmp_path, **quiet, **{"max_steps": 2} | settings),
            train_dataset=ef.Loader(data, train or recipe("train"), 2),
            eval_dataset=ef.Loader(data, recipe("eval"), 2),
            compute_metrics=metrics,
        )

    return make


def classification(mode):
    return recipes.Classification(32, mode=mode)


@pytest.mark.parametrize(
    ("name", "data", "recipe"),
    [
        ("ViT", PHOTOS, classification),
        ("Segformer", regions(), lambda mode: recipes.Segmentation(64, mode=mode)),
        ("Mask2Former", regions(), lambda mode: recipes.Segmentation(64, mode=mode)),
        ("Mask2Former", OBJECTS, lambda mode: recipes.Detr(64, 64, masks=True, mode=mode)),
        ("Detr", OBJECTS, lambda mode: recipes.Detr(64, 96, mode=mode)),
        ("RTDetr", OBJECTS, lambda mode: recipes.RTDetr(64, mode=mode)),
        ("DFine", OBJECTS, lambda mode: recipes.RTDetr(64, mode=mode)),
    ],
)
@pytest.mark.parametrize("removes", [True, False])
def test_each_model_trains_and_is_evaluated(trainer_of, name, data, recipe, removes):
    seen = []
    settings = {"eval_do_concat_batches": False, "remove_unused_columns": removes}
    host = trainer_of(name, data, recipe, lambda found: seen.append(found) or {}, **settings)
    before = [each.detach().clone() for each in host.model.parameters()]
    assert 0 < host.train().training_loss < np.inf
    moved = [bool((a != b).any()) for a, b in zip(before, host.model.parameters(), strict=True)]
    assert np.mean(moved) > 0.5
    assert 0 < host.evaluate()["eval_loss"] < np.inf
    batches = [each[0] if name == "Mask2Former" else each for each in seen[0].label_ids]
    labels = [row for batch in batches for row in batch]
    assert len(labels) == len(data)
    if isinstance(labels[0], dict):
        assert [len(each["boxes"]) for each in labels] == [len(each.labels) for each in data]


def test_the_loss_and_the_predictions_count_each_item_once(trainer_of):
    torch, host = pytest.importorskip("torch"), trainer_of("ViT", PHOTOS, classification)
    recipe = recipes.Classification(32, mode="eval", channels_first=True)
    whole = ef.Loader(PHOTOS, recipe, 5, framework="torch").batch(0, 0)
    with torch.no_grad():
        expected = host.model.eval()(whole["image"], labels=whole["label"])
    assert host.evaluate()["eval_loss"] == pytest.approx(expected.loss.item())
    found = host.predict(ef.Loader(PHOTOS, recipe, 3, pad_last=True))
    assert found.label_ids.tolist() == [0, 1, 2, 1, 0]
    assert found.predictions == pytest.approx(expected.logits.numpy(), abs=1e-6)


def test_metrics_by_batch_are_told_the_last_one(trainer_of):
    ends = []

    def metrics(found, compute_result):
        ends.append(compute_result)
        return {}

    trainer_of("ViT", PHOTOS, classification, metrics, batch_eval_metrics=True).evaluate()
    assert ends == [False, False, True]


def test_mixed_labels_get_cross_entropy(trainer_of):
    torch = pytest.importorskip("torch")
    mixed = recipes.Classification(32, augment=[ef.ops.MixUp(1)], channels_first=True)
    host = trainer_of("ViT", PHOTOS, classification, train=mixed, max_steps=1)
    batch = ef.Loader(PHOTOS, mixed, 2, framework="torch").batch(0, 0)
    expected = torch.nn.functional.cross_entropy(host.model(batch["image"]).logits, batch["label"])
    assert host.train().training_loss == pytest.approx(expected.item())
    assert host.evaluate()["eval_loss"] > 0


def test_mixed_labels_give_outputs_and_never_pass_over_a_loss_of_the_users(trainer_of):
    class Doubling(pytest.importorskip("transformers").Trainer):
        def compute_loss(self, *given, **named):
            return 2 * super().compute_loss(*given, **named)

    mixed = recipes.Classification(32, augment=[ef.ops.MixUp(1)])
    host = trainer_of("ViT", PHOTOS, classification, train=mixed)
    (inputs,) = islice(host.get_train_dataloader(), 1)
    loss, outputs = host.compute_loss(host.model, dict(inputs), return_outputs=True)
    expected = -(inputs["label_shares"] * outputs.logits.log_softmax(1)).sum(1).mean()
    assert loss.item() == pytest.approx(expected.item())
    with refused_as_argument("Doubling.*compute_loss_func"):
        trainer_of("ViT", PHOTOS, classification, train=mixed, base=Doubling).train()


def test_predictions_are_never_in_a_shuffled_order(trainer_of):
    def row(sample, rng):
        pixels = sample.image[:32, :32].transpose(2, 0, 1).astype(np.float32)
        return {"pixel_values": pixels, "labels": int(sample.labels[0])}

    host = trainer_of("ViT", PHOTOS, classification)
    with refused_as_argument(r"strategy=ef.Sequential\(data\)"):
        host.predict(ef.Loader(PHOTOS, row, 2))
    found = host.predict(ef.Loader(PHOTOS, row, 2, strategy=ef.Sequential(PHOTOS)))
    assert found.label_ids.tolist() == [0, 1, 2, 1, 0]


def test_what_would_be_scored_wrongly_is_refused(trainer_of):
    with refused_as_argument("mode='eval'"):
        trainer_of("ViT", PHOTOS, lambda mode: classification("train")).evaluate()
    with refused_as_argument("eval_do_concat_batches=False"):
        trainer_of("Detr", OBJECTS, lambda mode: recipes.Detr(64, 64, mode=mode), dict).evaluate()
    with refused_as_argument(r"Detr\(masks=True\)"):
        trainer_of("Mask2Former", OBJECTS, lambda mode: recipes.Detr(64, 64, mode=mode)).train()
