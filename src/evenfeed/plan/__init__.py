"""Where the images and objects of a batch go, worked out before any pixel is read.

Every pair here is (x, y) or (width, height), and every box is (x0, y0, x1, y1). Pixel edges lie at
whole numbers.
"""
