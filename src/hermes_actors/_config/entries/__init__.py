"""The entries of a configuration, each checked and made into its model."""
