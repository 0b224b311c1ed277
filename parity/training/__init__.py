"""The pack trainer and its fast paths. Needs torch and nothing else."""
