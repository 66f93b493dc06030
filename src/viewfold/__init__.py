"""Learn objects from a few views; tell an image's category, instance and continuous pose."""

import lazy_loader

# `__init__.pyi` lists the names. Each is imported on first use, so that a short program starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
