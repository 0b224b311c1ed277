"""All that speaks to Ray, MLflow and Optuna, one folder each. No other module imports them."""
