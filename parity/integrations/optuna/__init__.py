"""Studies in Optuna's terms, and the copy of them in `optuna.db`."""
