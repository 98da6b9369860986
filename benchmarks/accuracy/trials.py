"""Trials that map a site from one draw of fields, and score the remaining fields."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from sklearn.metrics import f1_score

import fieldlink
from benchmarks.accuracy.sites import load_site

_CALIBRATION_BIN_COUNT = 10


@dataclass(frozen=True)
class Draw:
    """`per_class` fields of each class of a site. Every method gets the same draws."""

    name: str
    per_class: int
    seed: int

    @property
    def site(self):
        return load_site(self.name)

    @cached_property
    def survey(self):
        return self.site.fields.iloc[self.site.sample_fields(self.per_class, self.seed)]

    @cached_property
    def survey_mask(self):
        """Mask of the site's reference pixels that are in the survey."""
        return self.site.pixels["field"].isin(self.survey.index).to_numpy()

    @cached_property
    def test_mask(self):
        """Mask of all other reference pixels. A class whose fields are all surveyed has none."""
        return ~self.survey_mask

    @property
    def truth(self):
        return self.site.pixels["label"].to_numpy(object)

    def score(self, predicted, mask=None):
        mask = self.test_mask if mask is None else mask
        truth, predicted = self.truth[mask], predicted[mask]
        return {"f1": compute_macro_f1(truth, predicted), "overall": np.mean(truth == predicted)}


class ReferencePredictions:
    """The output rasters of a run, sampled at a site's reference pixels."""

    def __init__(self, result, site):
        def read_reference_pixels(layer):
            with rasterio.open(result.folder / f"{layer}.tif") as raster:
                return raster.read(1)[site.pixels["row"], site.pixels["col"]]

        legend, labels = result.summary["legend"], read_reference_pixels("labels")
        names = np.array(["", *(entry["name"] for entry in legend)], object)
        self.summary = result.summary
        self.labels, self.likeliest = names[labels], names[read_reference_pixels("likeliest")]
        self.unsurveyed = labels > sum(entry["surveyed"] for entry in legend)
        self.confidence = read_reference_pixels("confidence")


def map_site(site, survey, target_site=None, map_function=fieldlink.map_scene, **options):
    """Map `site` with the default settings, and apply the model to `target_site` if given."""
    options = {"report": False} | site.reading_options | site.method_options | options
    with TemporaryDirectory() as directory:
        result = map_function(
            site.source, survey, label="label", out=Path(directory, "run"), **options
        )
        if target_site:
            result = fieldlink.apply_model(
                result, target_site.source, out=Path(directory, "applied"), report=False
            )
        return ReferencePredictions(result, target_site or site)


def score_default_map(draw):
    predictions, test_mask = map_site(draw.site, draw.survey), draw.test_mask
    is_correct = (predictions.likeliest == draw.truth)[test_mask]
    field_indices = draw.site.pixels["field"][test_mask].to_numpy()
    return draw.score(predictions.likeliest) | {
        "labels_f1": draw.score(predictions.labels)["f1"],
        "false_unsurveyed": predictions.unsurveyed[test_mask].mean(),
        "calibration": compute_calibration_error(
            predictions.confidence[test_mask], (predictions.labels == draw.truth)[test_mask]
        ),
        "estimate": predictions.summary["accuracy"]["overall"],
        "by_field": np.average(is_correct, weights=1 / np.bincount(field_indices)[field_indices]),
    }


def score_applied_model(draw):
    """Mask half of the test fields in the cube, and label them with ``apply``."""
    field_indices = draw.site.pixels["field"].to_numpy()
    test_fields = np.unique(field_indices[draw.test_mask])
    masked_fields = np.random.default_rng(draw.seed).choice(
        test_fields, len(test_fields) // 2, replace=False
    )
    applied_labels = map_site(
        draw.site.mask_fields(masked_fields), draw.survey, target_site=draw.site
    ).likeliest
    mask = np.isin(field_indices, masked_fields)
    return {
        "applied_f1": draw.score(applied_labels, mask)["f1"],
        "in_cube_f1": draw.score(map_site(draw.site, draw.survey).likeliest, mask)["f1"],
    }


def score_hidden_class(draw):
    """Omit one class from the survey. Successive seeds cycle through the classes."""
    classes = np.random.default_rng(0).permutation(np.unique(draw.truth))
    hidden_class = classes[draw.seed % len(classes)]
    predictions = map_site(draw.site, draw.survey[draw.survey["label"] != hidden_class])
    return {
        "unsurveyed_recall": predictions.unsurveyed[draw.truth == hidden_class].mean(),
        "false_unsurveyed": predictions.unsurveyed[
            draw.test_mask & (draw.truth != hidden_class)
        ].mean(),
    }


def score_mislabelled_survey(draw, **options):
    """Assign a random wrong class to 10% of the surveyed fields."""
    rng, survey = np.random.default_rng(draw.seed), draw.survey.copy()
    classes = np.unique(survey["label"])
    is_mislabelled = rng.permutation(len(survey)) < round(len(survey) / 10)
    shift = is_mislabelled * rng.integers(1, len(classes), len(survey))
    survey["label"] = classes[(np.searchsorted(classes, survey["label"]) + shift) % len(classes)]
    survey["field_id"] = np.arange(len(survey))
    predictions = map_site(draw.site, survey, **options)
    suspect_ids = [entry["field"].split()[1] for entry in predictions.summary["suspect_fields"]]
    is_flagged = survey["field_id"].astype(str).isin(suspect_ids).to_numpy()
    return draw.score(predictions.likeliest) | {
        "flag_recall": is_flagged[is_mislabelled].mean(),
        "false_flag_rate": is_flagged[~is_mislabelled].mean(),
    }


def compute_macro_f1(truth, predicted):
    """Average F1 over the classes of `truth`; any other predicted label is an error."""
    return f1_score(truth, predicted, labels=np.unique(truth), average="macro")


def compute_calibration_error(confidence, is_correct):
    """Return the expected calibration error, over confidence bins of equal width."""
    bins = np.minimum(confidence * _CALIBRATION_BIN_COUNT, _CALIBRATION_BIN_COUNT - 1).astype(int)
    return np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(bins)
