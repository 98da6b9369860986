"""Draw demo.png, the picture in the README: python docs/images/demo.py"""

from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
from PIL import Image

from fieldlink.results.run.reader import RunReader
from fieldlink.studies.demo import run_demo

if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        result, _ = run_demo(Path(directory))
        figure, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.6), layout="compressed")
        result.plot(ax=right).set_title("The map", loc="left", y=1)
        with (run := RunReader.open(result)).open_record_file("image.jpg") as image:
            left.imshow(Image.open(image), extent=right.images[0].get_extent())
        run.survey_geometries.plot(ax=left, facecolor="none", edgecolor="white", linewidth=1.4)
        left.set_title("Simulated images and survey", loc="left", y=1)
    left.set_axis_off()
    right.set_axis_off()
    path = Path(__file__).with_suffix(".png")
    figure.savefig(path, dpi=100, bbox_inches="tight")
    Image.open(path).quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)
