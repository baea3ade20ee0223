"""Simulated kubelets: they do to Nodes and pods what real ones do, but run no containers."""

from lab.kubelets.containers import Containers, State
from lab.kubelets.fleet import Kubelets
from lab.kubelets.nodes import GROUP_LABEL
from lab.kubelets.pods import PodRecord

__all__ = ["GROUP_LABEL", "Containers", "Kubelets", "PodRecord", "State"]
