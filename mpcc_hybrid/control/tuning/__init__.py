"""The settings that follow from the model, and the checks of a loop."""
