"""Looking inside a call: the plan that `explain` returns, with its code and its picture."""
