"""Surface hopping: the batched engine, stored ensembles and their analysis."""
