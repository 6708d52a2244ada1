"""A session as a decider: `decide`, `evolve` and the state that they share."""
