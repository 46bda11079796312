"""The fit of PWA models on measured states or on lagged inputs and outputs."""
