"""Entry point of `python -m keras_sinc`."""

import sys

from keras_sinc.cli import main

sys.exit(main())
