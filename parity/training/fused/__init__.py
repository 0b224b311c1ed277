"""Several copies of a sequential network, trained as one: batched layers with their own backward passes."""
