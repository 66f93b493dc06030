"""Answer queries with a calibrated method: search the branches, score their hypotheses, and aggregate them."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.results import Hypotheses, Rejection
from viewfold.methods.default.adaptation import NEIGHBOUR_COUNT, Adaptation
from viewfold.methods.default.branch_id import AUGMENTED, CLEAN, BranchId
from viewfold.methods.default.calibration import Calibration
from viewfold.methods.default.evidence import (
    Evidence,
    HypothesisLabeller,
    Queries,
    complete_evidence,
    gather_clean_evidence,
)
from viewfold.methods.default.manifolds import Manifolds
from viewfold.methods.default.negatives import Exemplars, UntrainedPoses
from viewfold.methods.default.posterior import Annotations
from viewfold.methods.default.tables import MAX_ENERGY_RATIO

_EARLY_EXIT_LOG_ODDS = np.log(99)  # Where the clean branch alone is this certain, the others are not searched.


class Inference:
    def __init__(
        self,
        manifolds: Manifolds,
        symmetries: Ints,
        calibration: Calibration,
        adaptation: Adaptation,
        blank_descriptors: Floats,
        ignored_descriptors: Floats,
        untrained_poses: UntrainedPoses | None,
    ) -> None:
        self._manifolds = manifolds
        self._labeller = HypothesisLabeller(manifolds, symmetries)
        self._score = calibration.score
        radius_scales = calibration.aggregator.radius_scales * adaptation.radius_factor
        self._aggregator = replace(calibration.aggregator, radius_scales=radius_scales)
        self._adaptation = adaptation
        self._negative_descriptors = np.vstack([blank_descriptors, ignored_descriptors])
        # A blank lies near the mean of all descriptors, as any poor match does, so it must be clearly nearer.
        self._negative_factors = np.repeat([MAX_ENERGY_RATIO, 1.0], [len(blank_descriptors), len(ignored_descriptors)])
        self._untrained_poses = untrained_poses
        # Raised so that no negative example, or an image nearly like one, exits early.
        negatives = gather_clean_evidence(Queries(manifolds, self._negative_descriptors))
        negative_logits = self._score.compute_branch_logits(negatives)
        self._early_exit_log_odds = _EARLY_EXIT_LOG_ODDS + float(
            (negative_logits + adaptation.log_odds_shift).max(initial=0)
        )
        if untrained_poses:  # Only the augmented branch holds them.
            self._early_exit_log_odds = np.inf

    def estimate(self, descriptors: Floats, threshold: float) -> Hypotheses:
        queries = Queries(self._manifolds, descriptors)
        clean = gather_clean_evidence(queries)
        min_logit = max(self._early_exit_log_odds, threshold) - self._adaptation.log_odds_shift
        logits = self._score.compute_branch_logits(clean)
        is_certain = logits[:, CLEAN] > min_logit
        certain_count = np.count_nonzero(is_certain)
        if certain_count == len(descriptors):
            return self._aggregate_certain(clean, logits, threshold)
        if not certain_count:
            return self._estimate_uncertain(queries, clean, threshold)
        uncertain = self._estimate_uncertain(queries.select(~is_certain), clean.select(~is_certain), threshold)
        certain = self._aggregate_certain(clean.select(is_certain), logits[is_certain], threshold)
        return Hypotheses.concatenate([uncertain, certain])[np.argsort(np.argsort(is_certain, kind="stable"))]

    def estimate_adapted(self, descriptors: Floats, threshold: float, excluded: Ints | None = None) -> Hypotheses:
        """Answer with the offsets of the nearest site views removed. excluded: as for `SiteViews.remove_offsets`."""
        assert self._adaptation.site_views
        adapted, added_deg = self._adaptation.site_views.remove_offsets(descriptors, excluded)
        queries, originals = Queries(self._manifolds, adapted), Queries(self._manifolds, descriptors)
        clean = gather_clean_evidence(queries)
        # Each neighbour is another chance for an untrained object to match.
        hypotheses = self._search_all_branches(originals, queries, clean, threshold, -np.log(NEIGHBOUR_COUNT))
        posterior = hypotheses.posterior
        assert posterior
        posterior.uncertainty_deg[:] = np.hypot(posterior.uncertainty_deg, added_deg).clip(max=180)
        posterior.radii_deg[:] = np.hypot(posterior.radii_deg, added_deg[:, None])
        return hypotheses

    def _estimate_uncertain(self, queries: Queries, clean: Evidence, threshold: float) -> Hypotheses:
        hypotheses = self._search_all_branches(queries, queries, clean, threshold)
        if self._adaptation.site_views:
            return _select_more_familiar(hypotheses, self.estimate_adapted(queries.descriptors, threshold))
        return hypotheses

    def _search_all_branches(
        self, originals: Queries, queries: Queries, clean: Evidence, threshold: float, log_prior: float = 0.0
    ) -> Hypotheses:
        """originals: `queries` before any adaptation. Negative examples are compared with these."""
        manifolds = self._manifolds
        evidence = complete_evidence(queries, clean)
        negative_energies = np.full(evidence.energies.shape[:2], np.inf)
        for branch_id, exemplars in self._negatives.items():
            negative_energies[:, branch_id] = exemplars.compute_min_energies(originals.project(branch_id))
        is_untrained_pose = None
        if self._untrained_poses:
            best_captures = evidence.manifolds[:, AUGMENTED, 0]
            pose_energies = self._untrained_poses.compute_min_energies(originals.project(AUGMENTED), best_captures)
            is_untrained_pose = pose_energies < negative_energies[:, AUGMENTED]
            # Only one branch holds these renders, so each has them at the same ratio to its best energy.
            ratios = pose_energies / evidence.energies[:, AUGMENTED, 0]
            negative_energies = np.minimum(negative_energies, ratios[:, None] * evidence.energies[..., 0])

        log_odds = self._score.compute_log_odds(evidence, negative_energies)
        hypotheses = self._aggregate(evidence, log_odds, threshold, log_prior)
        assert hypotheses.posterior
        if is_untrained_pose is not None:
            rejections = hypotheses.posterior.rejections
            rejections[is_untrained_pose & (rejections == Rejection.IGNORED)] = Rejection.UNTRAINED_POSE
        for row in (hypotheses.captures < 0).nonzero()[0]:  # No capture of the best category was listed.
            hypotheses.captures[row] = (manifolds.gallery.categories == hypotheses.categories[row]).argmax()
        return hypotheses

    def _aggregate_certain(self, clean: Evidence, logits: Floats, threshold: float) -> Hypotheses:
        no_negatives = np.full(logits.shape, np.inf)
        return self._aggregate(clean, self._score.compute_log_odds(clean, no_negatives, logits), threshold)

    def _aggregate(self, evidence: Evidence, log_odds: Floats, threshold: float, log_prior: float = 0.0) -> Hypotheses:
        shift = log_prior + self._adaptation.log_odds_shift
        labels = self._labeller.look_up(evidence)
        annotations = Annotations(log_odds + shift if shift else log_odds, labels[0], labels[1])
        return self._aggregator.aggregate(evidence, annotations, threshold)

    @cached_property
    def _negatives(self) -> dict[BranchId, Exemplars]:
        negatives = Queries(self._manifolds, self._negative_descriptors)
        return {each: Exemplars(negatives.project(each), self._negative_factors) for each in self._manifolds.branch_ids}


def _select_more_familiar(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    assert first.posterior and second.posterior
    is_second = second.posterior.familiarity > first.posterior.familiarity
    return Hypotheses.concatenate([first, second])[np.arange(len(is_second)) + len(is_second) * is_second]
