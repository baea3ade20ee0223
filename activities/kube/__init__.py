"""Everything that reads or changes the Kubernetes cluster."""
