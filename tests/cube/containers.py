"""Writers of one scene in each container and layout. Each returns a source and its options."""

import numpy as np
import rasterio.shutil
from affine import Affine
from pyproj import CRS as Projection

from tests.cube.scenes import (
    BANDS,
    CRS,
    DATES,
    TRANSFORM,
    make_dataset,
    write_band_files,
    write_raster,
)

CONTAINERS = {}


def register_container(writer):
    CONTAINERS[writer.__name__.removeprefix("write_")] = writer
    return writer


def find_largest_file(directory):
    files = (p for p in directory.rglob("*") if p.is_file() and p.suffix != ".json")
    return max(sorted(files), key=lambda path: path.stat().st_size)


def write_date_list(directory):
    (directory / "dates.txt").write_text("\n".join(map(str, DATES)))
    return directory / "dates.txt"


def write_zarr(data, directory, version=3):
    data.to_zarr(directory / "cube.zarr", zarr_format=version, consolidated=False)
    return directory / "cube.zarr", {}


@register_container
def write_file_per_date_and_band(directory, values):
    return write_band_files(directory, values=values), {}


@register_container
def write_glob_of_cogs_in_dated_directories(directory, values):
    write_band_files(directory, "{day:%Y/%m/%d}/{band}.tif", values, driver="COG")
    return str(directory / "**/*.tif"), {}


@register_container
def write_jpeg_2000(directory, values):
    return write_band_files(directory, "x_{day:%Y%m%d}_{band}.jp2", values), {}


@register_container
def write_unusual_names(directory, values):
    write_band_files(directory, "p{day:%d%m%y}{band}.tif", values)
    return directory, {"pattern": "p{date:%d%m%y}{band}.tif"}


@register_container
def write_file_per_date(directory, values):
    for day, image in zip(DATES, values, strict=True):
        write_raster(
            directory / f"A{day:%Y%j}.tif", image[::-1], names=BANDS[::-1], compress="deflate"
        )
    return directory, {}


@register_container
def write_file_per_band_with_r_style_dates(directory, values):
    for index, band in enumerate(BANDS):
        write_raster(
            directory / f"{band}.tif",
            values[::-1, index],
            names=[f"X{day:%Y.%m.%d}" for day in DATES[::-1]],
        )
    return directory, {}


@register_container
def write_file_per_band_with_a_date_list(directory, values):
    for index, band in enumerate(BANDS):
        write_raster(
            directory / f"{band}.tif", values[:, index].astype("float64"), interleave="band"
        )
    return directory, {"dates": write_date_list(directory)}


@register_container
def write_earth_engine_export_in_two_parts(directory, values):
    names = [
        f"{day:%Y%m%d}T104629_{day:%Y%m%d}T105000_T31UES_{band}" for day in DATES for band in BANDS
    ]
    for left, part in ((0, values[..., :9]), (9, values[..., 9:])):
        transform = TRANSFORM @ Affine.translation(left, 0)
        write_raster(directory / f"export-0000000000-{left:010}.tif", part, transform, names=names)
    return directory, {}


@register_container
def write_stack_by_date(directory, values):
    options = {"dates": write_date_list(directory), "interleave": "by-date", "band_names": BANDS}
    return write_raster(directory / "stack.tif", values), options


@register_container
def write_stack_by_band(directory, values):
    options = {"dates": write_date_list(directory), "interleave": "by-band", "band_names": BANDS}
    return write_raster(directory / "stack.tif", values.swapaxes(0, 1)), options


@register_container
def write_vrt(directory, values):
    stack = write_raster(
        directory / "parts.tif", values, names=[f"{band}_{day}" for day in DATES for band in BANDS]
    )
    rasterio.shutil.copy(stack, directory / "cube.vrt", driver="VRT")
    return directory, {}


@register_container
def write_overlapping_mosaic(directory, values):
    write_band_files(directory / "north", values=values[:, :, :8])
    south = TRANSFORM @ Affine.translation(0, 5)
    return write_band_files(
        directory / "south", values=values[:, :, 5:], transform=south
    ).parent, {}


@register_container
def write_south_up_geotiff(directory, values):
    flipped = TRANSFORM @ Affine(1, 0, 0, 0, -1, values.shape[2])
    return write_band_files(directory, values=values[:, :, ::-1], transform=flipped), {}


@register_container
def write_geotiff_with_no_crs(directory, values):
    return write_band_files(directory, values=values, crs=None), {"cube_crs": CRS}


@register_container
def write_zarr_2(directory, values):
    return write_zarr(make_dataset(values), directory, 2)


@register_container
def write_zarr_3_chunked_and_south_up(directory, values):
    return write_zarr(make_dataset(values).sortby("y").chunk(time=2, y=7, x=9), directory)


@register_container
def write_gdal_zarr(directory, values):
    data = make_dataset(values).drop_vars("spatial_ref").drop_encoding().rename(x="X", y="Y")
    for band in BANDS:
        data[band].attrs = {"_CRS": {"wkt": Projection(CRS).to_wkt()}}
    return write_zarr(data, directory, 2)


@register_container
def write_geozarr_without_coordinates(directory, values):
    data = make_dataset(values).drop_vars(["spatial_ref", "x", "y"]).drop_encoding()
    return write_zarr(
        data.assign_attrs({"proj:code": CRS, "spatial:transform": TRANSFORM[:6]}), directory
    )


@register_container
def write_netcdf_with_other_dimensions(directory, values):
    data = (
        make_dataset(values).transpose("x", "time", "y").rename(time="t", x="easting", y="northing")
    )
    data.to_netcdf(directory / "cube.nc", engine="h5netcdf")
    return directory / "cube.nc", {}


def convert_with_gdal(directory, values, driver, name):
    source, options = write_stack_by_date(directory, values)
    rasterio.shutil.copy(source, directory / name, driver=driver)
    return directory / name, options


@register_container
def write_netcdf_saved_by_gdal(directory, values):
    return convert_with_gdal(directory, values, "netCDF", "cube.nc")


@register_container
def write_zarr_saved_by_gdal(directory, values):
    source, options = convert_with_gdal(directory, values, "Zarr", "cube.zarr")
    return source, options | {"cube_crs": CRS}  # GDAL 3.10 leaves a stack's CRS out of the store


@register_container
def write_netcdf_per_date(directory, values):
    for index, day in enumerate(DATES):
        make_dataset(values).isel(time=index, drop=True).to_netcdf(
            directory / f"{day}.nc", engine="h5netcdf"
        )
    return directory, {}


@register_container
def write_xarray_dataset_in_any_order(directory, values):
    return make_dataset(values)[["nir", "red"]].isel(time=[3, 0, 4, 2, 1], x=np.s_[::-1]), {}


@register_container
def write_lazy_data_array_with_bands_last(directory, values):
    array = make_dataset(values).to_dataarray("band")
    return array.transpose("y", "x", "time", "band").chunk(y=5), {}
