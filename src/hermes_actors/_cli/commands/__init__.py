"""Only the declarations of the commands, so that `--help` imports next to nothing."""
