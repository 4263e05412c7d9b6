"""The rows of the model zoo, and what `unpoolx reproduce` is made of."""
