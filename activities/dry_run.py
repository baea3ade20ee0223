"""Defines the only activity of a dry run."""

from dataclasses import dataclass

from temporalio import activity

from activities.forecast.forecaster import Sources, forecast
from activities.forecast.report import Forecast
from activities.model.events import Cause, InstanceEvent
from activities.model.gates import GateStep
from activities.model.slots import SlotsState
from activities.model.values import Value


class LaunchForecast(Value):
    ours: bool | None  # This is None while it depends on whether the instance joins the cluster.
    timeout: float
    gates: tuple[GateStep, ...] = ()


class Prediction(Value):
    """Holds the result of a dry run. Exactly one of the two fields is set."""

    termination: Forecast | None = None
    launch: LaunchForecast | None = None


@dataclass(frozen=True)
class DryRunActivities:
    sources: Sources

    @activity.defn(name="predict")
    async def predict(self, notice: InstanceEvent) -> Prediction:
        # A dry run forces no pod, so it never holds a group, and the slot state is empty.
        if notice.cause != Cause.LAUNCH:
            return Prediction(termination=await forecast(self.sources, [notice], SlotsState()))
        identity = await self.sources.identifier.identify(notice.instance_id, [notice])
        gates = tuple(gate for gate in identity.gates if gate.when.endswith("-ready"))
        launch = LaunchForecast(ours=identity.ours, timeout=identity.policy.launch_timeout, gates=gates)
        return Prediction(launch=launch)
