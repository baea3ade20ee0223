"""Stands in for a CSI driver. It notes the time before a detachment, so that no worker can have known sooner."""

import math
import time

from lab.aws import Instance
from lab.chaos.evidence import Machine
from lab.chaos.scale import GRACE
from lab.kubelets import PodRecord
from lab.site import Site

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def attach(site: Site, node: str, volume: str) -> None:
    spec = {"attacher": "lab", "nodeName": node, "source": {"persistentVolumeName": volume}}
    site.kube.create(ATTACHMENTS, {"metadata": {"name": volume}, "spec": spec})


class Volume:
    """An attached volume and the pod that claims it. It is detached `lingers` seconds after the pod has stopped."""

    def __init__(self, site: Site, instance: Instance, machine: Machine, lingers: float) -> None:
        self._site, self._machine, self._lingers = site, machine, lingers
        self._name = name = f"data-{instance.id}"
        claims = f"/api/v1/namespaces/{site.namespace}/persistentvolumeclaims"
        site.kube.create(claims, {"metadata": {"name": name}, "spec": {**CLAIM, "volumeName": name}})
        attach(site, machine.node, name)
        machine.volumes[name] = None
        spec = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}
        uid = site.pod(name, instance, stop=1, grace=GRACE, spec=spec)["metadata"]["uid"]
        self._pod: PodRecord = site.lab.kubelets.history[uid]

    def detach_if_due(self) -> bool:
        if time.time() < (self._pod.stopped or math.inf) + self._lingers:
            return False
        self._machine.volumes[self._name] = time.time()
        self._site.kube.delete(f"{ATTACHMENTS}/{self._name}")
        return True
