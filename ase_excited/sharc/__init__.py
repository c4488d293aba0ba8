"""Answering SHARC: through its files, or inside its Python driver."""
