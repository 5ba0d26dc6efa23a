"""MuJoCo tasks, written once as array code, and the back ends that run them."""
