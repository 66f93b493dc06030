"""The public API, from views to a model and from frames to answers. `viewfold` exports its names."""
