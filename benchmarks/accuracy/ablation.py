"""The change in macro-F1 when one component of the default method is disabled."""

from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from benchmarks.accuracy import trials
from benchmarks.accuracy.runner import print_table
from benchmarks.accuracy.sites import SCENES, TABLES, delay_season, load_site
from fieldlink import pipeline
from fieldlink.cluster._collaborative.parameters import CollaborativeParameters

_SHIFT_DAYS = 20


@dataclass(frozen=True)
class Ablation:
    """A variant of the default method. `options` are those of `fieldlink.map_scene`."""

    parameters: CollaborativeParameters = field(default_factory=CollaborativeParameters)
    options: dict = field(default_factory=dict)
    max_one_anchor_per_field: bool = False
    is_spatial: bool = False  # if true, it is measured only on the scenes

    def map_scene(self, cube, fields, **options):
        """Run the stages of `fieldlink.map_scene` with this variant."""
        with pipeline.open_job(cube, fields, **options | self.options) as job:
            job = replace(job, method=replace(job.method, parameters=self.parameters))
            anchors, survey = pipeline.read_anchors(job)
            if self.max_one_anchor_per_field:
                first_indices = np.unique(anchors.field_indices, return_index=True)[1]
                anchors = anchors.select_samples(np.sort(first_indices))
            exemplars = pipeline.cluster_tiles(job, anchors)
            shift = pipeline.align_regions(job, anchors, exemplars)
            fit = pipeline.merge_clusters(job, survey, anchors, exemplars, shift)
            return pipeline.write_results(job, fit, pipeline.label_pixels(job, fit.model, survey))


def _make_ablation(**parameters):
    return Ablation(CollaborativeParameters(**parameters))


# The keys are the row names of the table in docs/accuracy.md. No row removes the agents' clusters:
# alignment and the unsurveyed entries need them. `transfer.ABLATIONS` measures alignment.
ABLATIONS = {
    "Time warping": Ablation(options={"distance": "euclidean"}),
    "Membership averaging within clusters": _make_ablation(cluster_weight=0),
    "Conflict resolution between agents": _make_ablation(resolve_conflicts=False),
    "Constraints on the spectral agent": _make_ablation(constrain_spectral_agent=False),
    "Constrained band whitening": _make_ablation(constrain_band_whitening=False),
    "Metric learning": _make_ablation(learn_metric=False),
    "Label propagation": _make_ablation(warped_propagation_weight=0, learned_propagation_weight=0),
    "Kernel regression": _make_ablation(
        initial_kernel_weight=0,
        warped_kernel_weight=0,
        learned_kernel_weight=0,
        smoothed_warped_weight=0,
        smoothed_learned_weight=0,
    ),
    "Multiple anchors per field": Ablation(max_one_anchor_per_field=True, is_spatial=True),
    "Spatial smoothing": Ablation(options={"smooth": 0}, is_spatial=True),
}
NO_DENOISING = _make_ablation(denoise_labels=False)


def ablate_components(run):
    scenes = [name for name in SCENES if name != "bahia_cbers"]  # which has only single points
    groups = {"Tables, 2": (TABLES, 2), "Tables, 5": (TABLES, 5), "Scenes, 3": (scenes, 3)}
    rows = {}
    for group, (names, per_class) in groups.items():
        baseline = run(partial(_score_ablation, Ablation()), names, (per_class,))["f1"]
        for component, ablation in ABLATIONS.items():
            if names is scenes or not ablation.is_spatial:
                f1 = run(partial(_score_ablation, ablation), names, (per_class,))["f1"]
                rows.setdefault(component, {})[f"{group} fields"] = _format_mean(f1 - baseline)
    baseline, f1 = (
        run(partial(trials.score_mislabelled_survey, map_function=function), TABLES, (10,))["f1"]
        for function in (Ablation().map_scene, NO_DENOISING.map_scene)
    )
    rows["Label denoising"] = {"Tables, 10% wrong": _format_mean(f1 - baseline)}
    print_table("Change in macro-F1 without each part ± its standard error", rows)


def compare_distances(run):
    rows = {}
    for row_name, is_shifted in (("As they are", False), (f"Shifted by ±{_SHIFT_DAYS} days", True)):
        dtw, euclidean = (
            run(partial(_score_distance, distance, is_shifted), TABLES, (5,))["f1"]
            for distance in ("dtw", "euclidean")
        )
        rows[row_name] = {
            "DTW": dtw.mean(),
            "Euclidean": euclidean.mean(),
            "Difference": _format_mean(dtw - euclidean),
        }
    print_table("Macro-F1 on the tables, 5 fields a class", rows)


def _score_ablation(ablation, draw):
    predictions = trials.map_site(draw.site, draw.survey, map_function=ablation.map_scene)
    return draw.score(predictions.likeliest)


def _score_distance(distance, is_shifted, draw):
    site = _load_shifted_site(draw.name) if is_shifted else draw.site
    return draw.score(trials.map_site(site, draw.survey, distance=distance).likeliest)


@cache
def _load_shifted_site(name):
    """Load a table with each field's season shifted by a simulated, random number of days."""
    site, step_days = load_site(name), TABLES[name]
    field_shifts = np.random.default_rng(0).uniform(-1, 1, len(site.fields)) * _SHIFT_DAYS
    delays = -field_shifts[site.field_raster] / step_days
    return replace(site, source=delay_season(site.source, delays))


def _format_mean(differences):
    """Format the mean and its standard error."""
    return f"{differences.mean():+.3f} ± {differences.sem():.3f}"
