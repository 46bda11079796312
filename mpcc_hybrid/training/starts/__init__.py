"""The parameters that training starts from."""
