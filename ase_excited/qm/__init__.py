"""Reference calculations: quantum-chemistry programs, their stored labels, and the fallback."""
