"""Fills a site with nodes and pods quickly, in parallel and without the scheduler or any polling."""

from concurrent.futures import ThreadPoolExecutor

from lab.aws import Group, Instance
from lab.kube import Json
from lab.site import Site
from lab.waiting import until

THREADS = 8
HOOK_TIMEOUT = 300
NOT_RUNNING = "status.phase!=Running"


class Stage:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._groups: list[Group] = []

    def group(self, size: int, hook_timeout: float = HOOK_TIMEOUT, images: int = 0) -> Group:
        site, kubelets = self._site, self._site.lab.kubelets
        group = site.group(size=0, heartbeat_timeout=hook_timeout)
        self._groups.append(group)
        kubelets.images[group.name] = images
        instances = [site.cloud.add_instance(group.name, join=False) for _ in range(size)]
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(kubelets.join, instances))
        return group

    def pods(self, instances: list[Instance], each: int, stop: float) -> None:
        """Create pods with no controller, so that nothing replaces them."""
        site = self._site

        def create(instance: Instance, number: int) -> Json:
            return site.pod(f"{instance.id}-{number}", on=instance, stop=stop, wait=False)

        with ThreadPoolExecutor(THREADS) as pool:
            jobs = [pool.submit(create, instance, number) for instance in instances for number in range(each)]
        uids = {job.result()["metadata"]["uid"] for job in jobs}
        path = f"/api/v1/namespaces/{site.namespace}/pods"

        def running() -> bool:
            started = uids <= {record.uid for record in site.records() if record.ready}
            return started and not site.kube.list(path, fieldSelector=NOT_RUNNING)

        until(running, f"{len(uids)} pods to start", 60 + len(uids) / 10)

    def clear(self) -> None:
        """Delete the Nodes before their instances, so that they are not first reported as lost."""
        for group in self._groups:
            self._site.lab.kubelets.remove_group(group.name)
