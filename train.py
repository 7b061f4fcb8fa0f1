"""One run on all devices with `python train.py`; a sweep with `python train.py -m`."""

from tftexp.app import main

if __name__ == "__main__":
    main()
