"""Square problems: as many pairs and equations as variables, and no objective."""
