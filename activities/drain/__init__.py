"""Takes a node out of service: capacity, load balancers, pods and volumes, and the undoing of that."""
