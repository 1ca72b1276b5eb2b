"""The convex programs: `certify.certify` for a verdict, `margin.max_margin` for the solver under it."""
