"""evenfeed recognises some hosts by names on the call stack, so a renaming must not go unseen."""

import ast
import importlib.util
from pathlib import Path

import pytest

pytestmark = pytest.mark.framework

NAMES = {
    "accelerate/data_loader.py": [
        *("DataLoaderShard.__iter__", "DataLoaderDispatcher.__iter__", "SkipDataLoader.__iter__"),
        *("BatchSamplerShard", "IterableDatasetShard", "SkipBatchSampler.__iter__"),
    ],
    "espnet2/iterators/sequence_iter_factory.py": ["SequenceIterFactory.build_iter"],
    "espnet2/tasks/abs_task.py": ["AbsTask.build_sequence_iter_factory"],
    "keras/src/backend/common/symbolic_scope.py": ["in_symbolic_scope"],
    "keras/src/trainers/data_adapters/torch_data_loader_adapter.py": [
        *("TorchDataLoaderAdapter.get_tf_dataset", "TorchDataLoaderAdapter.on_epoch_begin"),
    ],
    "keras/src/trainers/trainer.py": ["BaseTrainer._symbolic_build"],
    "lightning/fabric/utilities/data.py": ["_set_sampler_epoch"],
    "lightning/fabric/utilities/distributed.py": ["_DatasetSamplerWrapper"],
    "lightning/fabric/wrappers.py": ["_FabricDataLoader.__iter__"],
    "lightning/pytorch/loops/evaluation_loop.py": ["_EvaluationLoop"],
    "lightning/pytorch/loops/fetchers.py": ["_DataFetcher.__iter__", "_DataFetcher.__next__"],
    "lightning/pytorch/loops/fit_loop.py": ["_FitLoop.setup_data", "_FitLoop.on_advance_start"],
    "torch/utils/data/dataloader.py": ["_MultiProcessingDataLoaderIter._try_put_index"],
    "torch/utils/data/sampler.py": ["BatchSampler.__iter__"],
    "torchdata/stateful_dataloader/sampler.py": ["_BatchSamplerIterator.__next__"],
    "torchdata/stateful_dataloader/stateful_dataloader.py": [
        *("StatefulDataLoader._get_iterator", "_StatefulBaseDataLoaderIter._next_index"),
        "_StatefulMultiProcessingDataLoaderIter._try_put_index",
    ],
    "torchdata/stateful_dataloader/worker.py": ["try_to_serialize", "try_to_deserialize"],
    "transformers/trainer.py": ["Trainer._inner_training_loop"],
    "ultralytics/engine/model.py": ["Model.train"],
}


@pytest.mark.parametrize("file", NAMES)
def test_the_host_still_has_the_names_that_are_looked_for(file):
    if not (package := importlib.util.find_spec(file.partition("/")[0])):
        pytest.skip(f"needs {file}")
    # The source is parsed, since importing every host would take most of a minute.
    module = ast.parse((Path(package.origin).parents[1] / file).read_text("utf-8"))
    for name in NAMES[file]:
        node = module
        for part in name.split("."):
            node = {getattr(child, "name", None): child for child in node.body}[part]
        assert isinstance(node, ast.ClassDef | ast.FunctionDef)
