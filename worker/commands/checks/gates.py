"""Checks whether each gate could be called, without calling any."""

from collections.abc import Sequence

from activities.aws.clients import Aws, AwsError
from activities.model.errors import Denied, Misconfigured
from activities.model.gates import Gate
from worker.commands.checks.findings import Finding, failed, misconfigured, ok


async def check_gates(aws: Aws, gates: Sequence[Gate]) -> list[Finding]:
    return [await _check(aws, gate) for gate in {gate.name: gate for gate in gates}.values()]


async def _check(aws: Aws, gate: Gate) -> Finding:
    check = f"gate {gate.name}"
    try:
        gate.check_secrets()
        if not gate.function:
            return ok(check, "its address and secrets can be read; the endpoint was not called")
        await aws.call("lambda", "invoke", FunctionName=gate.function, InvocationType="DryRun")
    except Misconfigured as error:
        return misconfigured(check, error)
    except Denied:
        return failed(check, f"{gate.function} may not be invoked", "grant lambda:InvokeFunction on it")
    except AwsError as error:
        if error.code != "ResourceNotFoundException":
            raise
        return failed(check, f"there is no function {gate.function}", "create it, or correct the gate")
    return ok(check, f"{gate.function} may be invoked")
