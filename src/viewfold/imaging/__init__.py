"""Arrays to arrays: cropping, augmentation, rendering and drawing."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["drawing", "shapes", "table_frames"])
