import numpy as np

from fieldlink.cube import open_cube
from tests.cube.scenes import (
    VALUES,
    make_dataset,
    write_band_files,
)


def test_open_cube_is_lazy_and_georeferenced(tmp_path):
    data = open_cube(write_band_files(tmp_path))
    assert data.nir.chunks is not None
    assert data.rio.transform() == make_dataset().rio.transform()
    np.testing.assert_array_equal(data.nir, VALUES[:, 1])
