"""States, results, signs and spin algebra: the vocabulary of every other layer."""
