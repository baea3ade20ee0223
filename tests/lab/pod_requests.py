def pod_path(site, name):
    return f"/api/v1/namespaces/{site.namespace}/pods/{name}"


def evict(site, name, client=None):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    (client or site.kube).create(f"{pod_path(site, name)}/eviction", eviction)


def cordon(site, instance, client=None, **spec):
    path = f"/api/v1/nodes/{site.node_name(instance)}"
    return (client or site.kube).patch(path, {"spec": {"unschedulable": True, **spec}})
