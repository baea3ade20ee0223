queueName: lifecycle-manager
region: us-east-1
clusterName: production

maintenanceLead: 6h

groups:
  - tags: {capacity: spot}
    rebalanceDrain: 30m
  - name: databases-*
    maintenanceLead: 2d
