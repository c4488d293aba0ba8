"""Adaptive sampling: from a geometry and a method to a committee that its dynamics trust."""
