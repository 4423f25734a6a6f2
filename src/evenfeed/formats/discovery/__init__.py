"""Finding annotation files and their images under a path.

Each format states its `Evidence`, and `search.discover` weighs that of all formats. Nothing in this
package imports a format.
"""
