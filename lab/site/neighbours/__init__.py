"""The other actors in a cluster: admission webhooks and policies, controllers and operators.

`Neighbours` gives a site the methods that start them. Kubelets that misbehave are in `lab.kubelets`.
"""

from lab.site.neighbours.mixin import Neighbours
from lab.site.neighbours.webhook import Review, Webhook

__all__ = ["Neighbours", "Review", "Webhook"]
