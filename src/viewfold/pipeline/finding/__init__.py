"""Find objects in whole frames with the learned detector, and pose and score them with the manifolds."""
