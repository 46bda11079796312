"""What can be put around any family: dead time, sampling and a noise model."""
