"""A user's own models and optimizers: how they are declared, hashed, tried out and sent to the workers."""
