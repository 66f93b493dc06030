"""The learned detector: a frozen backbone, cells that vote for boxes, and a verifier that classifies each box.

Both heads are trained on composites of the objects' cut-outs. Importing this package loads no network.
"""
