from . import espnet as espnet
from . import ultralytics as ultralytics
