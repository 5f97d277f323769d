"""Studies, stacks and jobs: their states, their holds, and what a person can do to them."""
