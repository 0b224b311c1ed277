"""MLflow as a live copy of the ledger. The only package that speaks to MLflow.

The copy is made by a process of its own that reads nothing but the store. So a slow or absent server
never holds training back, and rebuilding MLflow from the ledger is the same code as keeping it current.
"""

from parity.integrations.mlflow.process import mirroring

__all__ = ["mirroring"]
