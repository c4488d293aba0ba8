"""The networks, written once in torch, and their export for serving."""
