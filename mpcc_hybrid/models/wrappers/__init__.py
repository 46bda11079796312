"""What can be put around any family: dead time, and a noise model."""
