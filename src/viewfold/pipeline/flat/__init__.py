"""Models of flat parts, from `fit --in-plane`: learning them, and answering for frames."""
