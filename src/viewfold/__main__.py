"""The entry point of `viewfold` and `python -m viewfold`."""

import atexit
import gc
import sys
import threading


def run() -> None:
    # Garbage collection over the libraries' objects, during import and at exit, takes a quarter of a short command.
    gc.disable()
    timer = threading.Timer(1, gc.enable)
    timer.daemon = True
    timer.start()
    atexit.register(gc.freeze)
    try:
        from viewfold.cli import main  # Inside the try block, because Ctrl-C may interrupt the import.

        main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    run()
