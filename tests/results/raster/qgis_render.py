"""Script for QGIS's Python: render each file to a PNG, and print the legends as JSON."""

import json
import sys

from qgis.core import (
    QgsApplication,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize


def render_layer(path):
    grid = QgsRasterLayer(path.rpartition("/")[0] + "/labels.tif")
    if path.endswith(".tif"):
        layer = QgsRasterLayer(path)
        legend = [(item.label, item.color) for item in layer.renderer().classes()]
    else:
        layer = QgsVectorLayer(path)
        legend = [(item.label(), item.symbol().color()) for item in layer.renderer().categories()]
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setExtent(grid.extent())
    settings.setOutputSize(QSize(5 * grid.width(), 5 * grid.height()))
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(f"{path}.png")
    return [(name, colour.name()) for name, colour in legend]


if __name__ == "__main__":
    application = QgsApplication([], False)
    application.initQgis()
    print(json.dumps({path: render_layer(path) for path in sys.argv[1:]}), flush=True)
    application.exitQgis()
