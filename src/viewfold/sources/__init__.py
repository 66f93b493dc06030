"""Readers that list the views in manifests, directories, published data sets, videos and meshes."""

from viewfold.sources.reading import Data, read_views

__all__ = ["Data", "read_views"]
