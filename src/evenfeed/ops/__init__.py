"""The steps of augmentation, for a list that any image recipe takes as `augment=`.

A row starts as its image, on a canvas of that size. The ops run in order, and the recipe then fits
the canvas into its output. Most ops only change a plan, so that the pixels go once from the decoder
to the batch. Those that need the picture itself cost more, but only in the rows that draw them.

Every op takes `since`, the first epoch in which it runs, and `until`, the first without it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
