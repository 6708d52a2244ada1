"""The guards that come after policy: loops, repeats and budgets. Each is a function of the log."""
