"""What the owner can ask of a running gateway: through its control socket, or in the console."""
