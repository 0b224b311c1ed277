"""From a declared sweep to results in the ledger, through Ray Tune, MLflow and Optuna."""
