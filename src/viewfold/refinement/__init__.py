"""From a rough pose of an object with a known shape to its six degrees of freedom, and how well the frame agrees."""
