"""Map a scene on a Dask cluster, stage by stage. Copy this file to change or add a stage.

    dask-submit [ADDRESS] pipelines/agri_map.py CUBE --fields FILE --label COLUMN --out DIR

It takes the arguments of ``fieldlink map``, and with none it maps the simulated demo scene.
"""

import sys

from fieldlink import pipeline
from fieldlink.cli import main


def map_scene(cube, fields, **options):
    with pipeline.open_job(cube, fields, **options) as job:
        # Read a bounded sample of the surveyed pixels, and build their constraints.
        anchors, survey = pipeline.read_anchors(job)
        # Cluster a sample of each region together with the anchors.
        exemplars = pipeline.cluster_tiles(job, anchors)
        # Match each region's clusters to the surveyed area's, to estimate its season shift.
        shift = pipeline.align_regions(job, anchors, exemplars)
        # Fit one model to the aligned clusters of all regions, and cross-validate it.
        fit = pipeline.merge_clusters(job, survey, anchors, exemplars, shift)
        # Label every pixel with that model.
        labels = pipeline.label_pixels(job, fit.model, survey)
        # Write the legend, the summary and the report, and commit the output directory.
        return pipeline.write_results(job, fit, labels)


if __name__ == "__main__":
    arguments = sys.argv[1:]
    if not arguments:
        print("No arguments were given, so this maps the demo scene.")
    sys.exit(main(["map", *arguments] if arguments else ["demo"], map_function=map_scene))
