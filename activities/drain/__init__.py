"""Takes a node out of service (capacity, load balancers, pods and volumes), and puts it back."""
