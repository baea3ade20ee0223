queueName: lifecycle-manager
region: us-east-1

gates:
  - name: inventory
    when: after-drain
    url: https://inventory.example.com/machines/{instance}/retired
    headers:
      X-Group: "{group}"
    secretHeaders:
      Authorization: {file: /run/secrets/inventory-token, prefix: "Bearer "}

groups:
  - name: gpu-*
    launchTimeout: 20m
    gates:
      - name: burn-in
        when: after-ready
        function: lifecycle-gate-burn-in
        timeout: 10m
        onFailure: abandon
  - tags: {role: cache}
    gates:
      - name: hand-over-shards
        when: before-drain
        urlFrom: {env: SHARD_MANAGER_URL}
        timeout: 5m
