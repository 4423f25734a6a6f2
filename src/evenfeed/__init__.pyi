from . import recipes as recipes
from .core.errors import DataError as DataError
from .core.errors import EvenfeedError as EvenfeedError
from .core.errors import EvenfeedWarning as EvenfeedWarning
from .data.concatenation import concat as concat
from .data.dataset import Dataset as Dataset
from .data.labels import Labels as Labels
from .data.sample import Sample as Sample
from .demo import demo_dataset as demo_dataset
from .formats.load import load_dataset as load_dataset
from .loading.loader import Loader as Loader
from .sampling.repeat_factor import RepeatFactor as RepeatFactor
from .sampling.uniform import Sequential as Sequential
from .sampling.uniform import Shuffle as Shuffle
from .targets.anchors import Anchors as Anchors
from .targets.decoding import decode_boxes as decode_boxes
from .transforms.augment import Augment as Augment
from .transforms.geometry import to_original as to_original

__version__: str
