apiVersion: v2
name: lifecycle-manager
description: Drains Kubernetes nodes before EC2 Auto Scaling removes them
type: application
version: 1.0.0
appVersion: 1.0.0
# For unhealthyPodEvictionPolicy and matchLabelKeys.
kubeVersion: ">=1.27.0-0"
