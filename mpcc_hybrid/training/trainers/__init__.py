"""Methods that minimise the training objective. Each works with every family, loss and penalty."""
