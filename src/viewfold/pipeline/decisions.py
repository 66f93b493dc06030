"""From a method's scores and the user's options to each answer's status."""

import math
from typing import NamedTuple

from viewfold.core.results import Hypotheses, Posterior, Rejection, Status


class Policy(NamedTuple):
    """The user's options for deciding a status."""

    closed_set: bool = False
    threshold: float = 0.0  # The minimum log odds at which an instance or a category is named.


class Decision(NamedTuple):
    status: Status
    has_instance: bool
    confidence: float | None = None
    familiarity: float | None = None
    reason: str | None = None  # For an unknown one.


REASONS: dict[int, str] = {
    Rejection.POOR_FIT: "it matches no trained object closely enough",
    Rejection.AMBIGUOUS: "it matches several trained objects about equally",
    Rejection.IGNORED: "it is more like an empty or ignored image than a trained object",
    Rejection.UNTRAINED_POSE: "it is another object, or a trained mesh at a pose outside the trained range",
}


def decide_statuses(hypotheses: Hypotheses | None, policy: Policy) -> list[Decision]:
    if hypotheses is None:
        return []
    posterior = hypotheses.posterior
    if posterior is None:
        return [Decision("known" if is_known else "unknown", is_known) for is_known in hypotheses.is_known.tolist()]
    return [_decide_status(policy, posterior, row, known) for row, known in enumerate(hypotheses.is_known.tolist())]


def _decide_status(policy: Policy, posterior: Posterior, row: int, is_known: bool) -> Decision:
    familiarity = posterior.familiarity.item(row)
    category_logit = posterior.category_logits.item(row)
    if policy.closed_set:
        is_new = not is_known and (category_logit > -math.inf or posterior.is_category_level.item(row))
        return Decision(
            "similar" if is_new else "known", True, min(posterior.name_probabilities.item(row), 1), familiarity
        )
    if is_known or category_logit >= policy.threshold:
        return Decision("known" if is_known else "similar", is_known, posterior.confidences.item(row), familiarity)
    return Decision("unknown", False, None, familiarity, REASONS[posterior.rejections.item(row)])
