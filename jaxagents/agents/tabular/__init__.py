"""Q(λ) on a hash table, with naive Bayes or a network for the states that it lacks."""
