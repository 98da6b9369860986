"""The tables of accuracy far from the survey: other districts, seasons, swaths and years."""

from functools import cache, partial

import pandas as pd

from benchmarks.accuracy import transfer_trials
from benchmarks.accuracy.protocols import find_common_classes
from benchmarks.accuracy.runner import print_table
from benchmarks.accuracy.transfer_cases import load_cases
from benchmarks.accuracy.transfer_trials import TransferDraw
from fieldlink.cluster._collaborative.parameters import CollaborativeParameters

_MIN_CLASS_COUNT = 3  # so that two classes are surveyed when one is hidden
SCORE_TITLES = {
    "forest_f1": "Forest",
    "labels_f1": "labels.tif",
    "likeliest_f1": "likeliest.tif",
    "false_unsurveyed": "Wrongly unsurveyed",
    "overconfidence": "Confidence minus accuracy",
    "dissimilar": "Dissimilarity > 1",
    "optimism": "Own minus true accuracy",
    "similar_optimism": "The same, dissimilarity ≤ 1",
}
_HIDDEN_TITLES = {
    "unsurveyed_recall": "Hidden class unsurveyed",
    "false_unsurveyed": "Other far parcels unsurveyed",
}
ABLATIONS = {
    "Without regional alignment and transfer": CollaborativeParameters(align_regions=False),
    "Without the season shift": CollaborativeParameters(estimate_shift=False),
    "Without date matching": CollaborativeParameters(match_dates=False),
}


def report_protocols(runner, is_tuning=False):
    draws = _list_draws(runner.draw_count, is_tuning)
    scores = _score_default(runner, draws).join(
        runner.run_draws(transfer_trials.score_random_forest, draws)
    )
    cases = _average_draws(scores[list(SCORE_TITLES)].rename(columns=SCORE_TITLES))
    protocols = cases.groupby("protocol", sort=False).mean()
    prefix = _format_case_set(is_tuning)
    print_table(f"{prefix}: macro-F1 and self-assessment, by protocol", protocols.T)
    for protocol in protocols.index:
        _print_cases(f"{prefix}: `{protocol}`", cases.loc[protocol].dropna(axis=1, how="all"))


def report_hidden_class(runner):
    """Round the draw count up so that every class is hidden equally often."""
    for is_tuning in (False, True):
        draws = [
            TransferDraw(is_tuning, "district", case, seed)
            for case, tables in load_cases(is_tuning)["district"].items()
            if (class_count := len(find_common_classes(*tables))) >= _MIN_CLASS_COUNT
            for seed in range(-(-runner.draw_count // class_count) * class_count)
        ]
        scores = runner.run_draws(transfer_trials.score_hidden_class, draws)
        _print_cases(
            f"{_format_case_set(is_tuning)}: one class grows only in the far district",
            _average_draws(scores.rename(columns=_HIDDEN_TITLES)).loc["district"],
        )


def report_ablations(runner):
    draws = _list_draws(runner.draw_count, is_tuning=False)
    scores = {"Default": _score_default(runner, draws)} | {
        name: runner.run_draws(partial(transfer_trials.score_map, parameters=parameters), draws)
        for name, parameters in ABLATIONS.items()
    }
    f1 = pd.DataFrame({name: table["labels_f1"] for name, table in scores.items()})
    protocols = _average_draws(f1).groupby("protocol", sort=False).mean()
    protocols.loc["mean"] = protocols.mean()
    print_table("Macro-F1 of labels.tif without each regional component", protocols)


def _list_draws(draw_count, is_tuning):
    return tuple(
        TransferDraw(is_tuning, protocol, case, seed)
        for protocol, cases in load_cases(is_tuning).items()
        for case in cases
        for seed in range(draw_count)
    )


@cache  # `report_protocols` and `report_ablations` share these draws
def _score_default(runner, draws):
    return runner.run_draws(transfer_trials.score_map, draws)


def _average_draws(scores):
    return scores.groupby(["protocol", "case"], sort=False).mean()


def _print_cases(title, cases):
    print_table(title, cases.T.assign(mean=cases.mean()))


def _format_case_set(is_tuning):
    return "Tuning cases" if is_tuning else "Reported cases"
