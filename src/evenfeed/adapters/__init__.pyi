from . import espnet as espnet
from . import ray as ray
from . import tensorflow as tensorflow
from . import torch as torch
from . import transformers as transformers
from . import ultralytics as ultralytics
