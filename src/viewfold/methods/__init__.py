"""The methods and the mathematics they share: arrays in, arrays out."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["default", "hma", "manifolds", "parts", "tracking"])
