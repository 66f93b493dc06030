"""The report's opening: the findings in plain sentences, and what to do next."""

from typing import Any, NamedTuple

from viewfold.report.test_results import FAILURES

_TEST_STEP = "label some images from where it will run, and give them to viewfold report --test."
_STEP_BY_FAILURE = {  # For the commonest one.
    "wrong": "Check the labels of the misnamed images below. If they are right, capture where those objects differ.",
    "unknown": "To name more of them, give other images from the same scene to viewfold recalibrate --known.",
    "wrong pose": "Check the labels of the wrong poses below. If they are right, capture more views near them.",
    "untrained accepted": "To reject untrained objects, give images of them to viewfold recalibrate --ignore.",
}
_DETECTOR_STEP = "Fit again with --detect, and with images of the empty scene as --background."


class Verdict(NamedTuple):
    level: str  # "good", "unchecked" or "warning".
    finding: str
    steps: list[str]  # The next one first.


def decide_verdict(facts: dict[str, Any]) -> Verdict:
    """facts: the rest of the report."""
    test, advice = facts["test"], facts["advice"]
    findings, steps = [], []
    if count := len(facts["suspect_views"]):
        findings.append("1 training label looks wrong." if count == 1 else f"{count:,} training labels look wrong.")
        steps.append(advice[0])  # The model's advice starts with them.
    if test and (crops := test["crops"])["n_failures"]:
        findings.append(f"The model fails on {crops['n_failures']:,} of {crops['n_views']:,} test images.")
        steps.append(_STEP_BY_FAILURE[max(FAILURES, key=lambda outcome: crops["counts"].get(outcome, 0))])
    if test and (frames := test["frames"]) and frames["n_failures"]:
        findings.append(f"The detector fails on {frames['n_failures']:,} of {frames['n_views']:,} labelled objects.")
        steps.append(_DETECTOR_STEP)
    if findings:
        return Verdict("warning", " ".join(findings), list(dict.fromkeys(steps + advice)))
    if test and not crops["counts"].get("correct"):
        return Verdict("unchecked", "No test image shows a trained object.", [_TEST_STEP.capitalize()])
    if test:
        finding = f"The model answers every labelled test image correctly: {crops['n_views']:,} in all."
        return Verdict("good", finding, advice or ["None is needed."])
    if advice:
        return Verdict("warning", "The model has weak points that you can fix.", advice)
    if not (facts["held_out"] and facts["held_out"]["real"]):
        return Verdict("unchecked", "The model has not been checked on real images.", [_TEST_STEP.capitalize()])
    finding = "The training data is sound: no label is suspect, and no object needs more views."
    return Verdict("good", finding, [f"None is needed. For another camera or scene, {_TEST_STEP}"])
