"""The `ase-excited` command: one module per subcommand."""
