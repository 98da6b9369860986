"""Compare the clustering methods on a labelled table, on a Dask cluster.

    dask-submit [ADDRESS] pipelines/compare_methods.py TABLE --out DIR

It takes the arguments of ``fieldlink compare``. To fix a study in code, copy this file and call
``fieldlink.studies.comparison.compare_methods``, which runs on the same cluster.
"""

import sys

from fieldlink.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
