"""Tools for finding out what a program does."""

from gradmaker.debug.anomalies.detector import detect_anomaly
from gradmaker.debug.anomalies.report import AnomalyError
from gradmaker.debug.auditing import Transfer, Transfers, transfers
from gradmaker.debug.drawing import graph
from gradmaker.debug.profiling import Profile, profile

__all__ = [
    "AnomalyError",
    "Profile",
    "Transfer",
    "Transfers",
    "detect_anomaly",
    "graph",
    "profile",
    "transfers",
]
