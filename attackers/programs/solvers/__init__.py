"""The margin program and its solvers. `margin.max_margin` picks among them."""
