"""Runs steps in a Kubernetes cluster: it starts the pods, explains any that do not start, and runs commands there."""

import json
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from threading import Event, Semaphore
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from rackcheck.launch.kubernetes import scripts
from rackcheck.launch.kubernetes.execution import Execution, last_line
from rackcheck.launch.kubernetes.manifests import EXPIRES, Manifests, Role
from rackcheck.launch.local import LocalShell
from rackcheck.model.plan import Plan
from rackcheck.model.site import COMPUTE_DOMAINS, Kubernetes
from rackcheck.model.step import JOB, Exit, ExitReason, Output, Step, StepKind

_WARNINGS = 3
_HOPELESS = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")


@dataclass(frozen=True, slots=True)
class Pod:
    ready: bool
    ended: bool
    """It has stopped, is being deleted, or can never start."""
    address: str
    words: str
    """Its state, as Kubernetes explains it."""
    is_scheduled: bool = False


def parse_pods(text: str) -> dict[str, Pod] | None:
    """Reads `kubectl get pods --output=json`."""
    try:
        return {item["metadata"]["name"]: _pod(item) for item in json.loads(text)["items"]}
    except (ValueError, KeyError, TypeError):
        return None


def _pod(item: dict[str, Any]) -> Pod:
    status = item.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    states = [state for each in status.get("containerStatuses", ()) for state in each.get("state", {}).values()]
    disrupted, scheduled = conditions.get("DisruptionTarget", {}), conditions.get("PodScheduled", {})
    deleted = "deletionTimestamp" in item["metadata"] or disrupted.get("status") == "True"
    ended = (
        deleted or status.get("phase") in ("Failed", "Succeeded") or any(s.get("reason") in _HOPELESS for s in states)
    )
    said = next(filter(None, map(_words, (disrupted, status, *states, scheduled))), "")
    ready = conditions.get("Ready", {}).get("status") == "True" and not ended
    words = said or ("it was deleted" if deleted else status.get("phase", ""))
    return Pod(ready, ended, status.get("podIP", ""), words, scheduled.get("status") == "True")


def parse_warnings(text: str) -> dict[str, str]:
    """Each object's latest warning of each kind, newest first, from `kubectl get events --output=json`."""
    said: dict[str, dict[str, str]] = {}
    try:
        events = sorted(
            json.loads(text)["items"], key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or ""
        )
        for each in reversed(events):
            said.setdefault(each["involvedObject"]["name"], {}).setdefault(each.get("reason", ""), _words(each))
    except (ValueError, KeyError, TypeError):
        return {}
    return {name: "; earlier, ".join(list(own.values())[:_WARNINGS]) for name, own in said.items()}


def _words(part: dict[str, Any]) -> str:
    return " ".join(": ".join(filter(None, (part.get("reason"), part.get("message")))).split())[:500]


_QUERY_S, _DELETE_S = 60, 120
_SECONDS_AN_OBJECT = 0.5
"""What a deletion may take beyond that. kubectl deletes one object at a time."""
_STEPS_AT_ONCE = 8
_IF_THE_DRIVER_IS_OLD = '. With a DRA driver before v25.8.0, set kubernetes.imex = "counted-compute-domain"'
_SWEEP_AFTER_S = 3600
"""How long past its deadline another run's object must be.

It allows for the wait before a pod starts, and for clocks.
"""


class Pods:
    def __init__(
        self, plan: Plan, settings: Kubernetes, shell: LocalShell, stop: Event, private: str | None = None
    ) -> None:
        self._private = private
        self._plan, self._settings, self._shell, self._stop = plan, settings, shell, stop
        key = Ed25519PrivateKey.generate()
        self._private_key = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
        public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        self.manifests = Manifests(plan, settings, secrets.token_hex(3), public)
        self._bursts = Semaphore(_STEPS_AT_ONCE)
        self._address: dict[str, str] = {}
        """Of each pod that is up."""
        self._absent: dict[str, Exit] = {}
        """Why a pod that was asked for is not."""
        self._given: set[tuple[str, str]] = set()
        """Each pod with a script through which it has taken something."""
        self._running: dict[str, Execution] = {}
        self._touched, self._seconds = False, 0

    def query(self, argv: Sequence[str], limit_s: float = _QUERY_S, stop: Event | None = None) -> Output:
        return self._shell.run(argv, limit_s, stop or self._stop)

    def allocate(self, step: Step) -> tuple[str, Output]:
        """A tray whose pod does not start is left out, so that it costs the other racks nothing but the wait."""
        self._seconds = 60 * int(step.command.argv[0])
        expired = f"--selector={EXPIRES}<{int(time.time()) - _SWEEP_AFTER_S}"
        for kind in self._settings.kinds:
            self.query(self.manifests.delete_argv(kind, expired, "--wait=false"), _DELETE_S)
        failed = self._start(step.hosts, Role.WORKER, step.command.limit_s)
        said = "".join(f"not-started {tray} {why}\n" for tray, why in failed.items())
        if self._stop.is_set():
            end = Exit(ExitReason.INTERRUPTED, note="the run was stopped")
        elif len(failed) == len(step.hosts):
            end = Exit(ExitReason.NOT_STARTED, note=f"no pod started. On {step.hosts[0]}, {failed[step.hosts[0]]}")
        else:
            end = Exit(ExitReason.EXITED, 0)
        return self.manifests.shown(step), Output(end, said)

    def release(self, step: Step) -> tuple[str, Output]:
        return self.manifests.shown(step), self._give_back(step.hosts, tuple(Role))

    def _give_back(self, trays: Sequence[str], roles: Sequence[Role], wait: bool = True) -> Output:
        pods = [self.manifests.pod_name(tray, role) for tray in trays for role in roles]
        for pod in pods:
            self._address.pop(pod, None)
            self._given -= {(pod, scripts.TAKE_KEY), (pod, scripts.TAKE_PRIVATE_ENV)}
        output = self.query(self.manifests.delete_argv("pods", f"--wait={wait}".lower(), *pods), _DELETE_S)
        empty = {
            self.manifests.domain_name(tray)
            for tray in trays
            if Role.WORKER in roles and not any(map(self._holds, self._plan.domain_of[tray].trays))
        }
        if empty and output.exit.code == 0 and COMPUTE_DOMAINS in self._settings.kinds:
            return self.query(self.manifests.delete_argv(COMPUTE_DOMAINS, f"--wait={wait}".lower(), *empty), _DELETE_S)
        return output

    def _holds(self, tray: str) -> bool:
        return self.manifests.pod_name(tray, Role.WORKER) in self._address

    def _start(self, trays: Sequence[str], role: Role, wait_s: float) -> dict[str, str]:
        """Creates the trays' pods and waits for them. Gives the reason for each that did not start."""
        self._touched, names = True, {self.manifests.pod_name(tray, role): tray for tray in trays}
        items = self.manifests.objects(trays, role, self._seconds, time.time() + wait_s)
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        # A creation that was cut short could land after the clean-up, so it is not stopped.
        create = [*self._settings.kubectl, "create", "--filename=-"]
        created = self._shell.run(create, _QUERY_S + len(items), Event(), listed)
        began, pods = time.monotonic(), None
        while True:
            pods = now if (now := self._pods()) is not None else pods
            waited = time.monotonic() - began
            settled = pods is not None and all(pod.ready or pod.ended for name, pod in pods.items() if name in names)
            if settled or waited > wait_s or self._stop.wait(min(0.2 + waited / 10, 5)):
                break
        up = {name: pod.address for name, pod in (pods or {}).items() if name in names and pod.ready}
        self._address |= up
        failed = self._explain([name for name in names if name not in up], pods or {}, created, wait_s)
        reasons = {names[name]: why.replace(name, names[name]) for name, why in failed.items()}
        self._absent |= {name: Exit(ExitReason.NOT_STARTED, note=reasons[names[name]]) for name in failed}
        if failed:
            self._give_back(list(reasons), (role,), wait=False)
        return reasons

    def _explain(self, names: list[str], pods: dict[str, Pod], created: Output, wait_s: float) -> dict[str, str]:
        events = [*self._settings.kubectl, "get", "events", "--field-selector=type=Warning", "--output=json"]
        warnings, reasons = parse_warnings(self.query(events).stdout) if names else {}, {}
        for name in names:
            if (pod := pods.get(name)) is None:
                own = next((line for line in created.stderr.splitlines() if f'"{name}"' in line), last_line(created))
                reasons[name] = f"its pod was not created: {own[:500]}" if created.exit.code != 0 else "its pod is gone"
            else:
                said = "; ".join(dict.fromkeys(filter(None, (pod.words, warnings.get(name)))))
                reasons[name] = (
                    f"its pod {'did not start' if pod.ended else f'had not started after {wait_s:g} s'}: {said}"
                )
                if pod.is_scheduled and not (pod.ended or pod.address) and self._settings.imex == "compute-domain":
                    reasons[name] += _IF_THE_DRIVER_IS_OLD
        return reasons

    def _pods(self) -> dict[str, Pod] | None:
        """The run's pods, or None if the API server did not answer."""
        listed = self.query(
            [*self._settings.kubectl, "get", "pods", f"--selector={self.manifests.selector}", "--output=json"]
        )
        return parse_pods(listed.stdout) if listed.exit.code == 0 else None

    def _lost(self, names: Iterable[str], trays: dict[str, str]) -> dict[str, Exit]:
        """How each of these pods has gone, if it has. An eviction says nothing of the hardware; a dead node may."""
        pods, ends = self._pods(), {}
        for name in names if pods is not None else ():
            pod, tray = (pods or {}).get(name), trays[name]
            if pod is None or pod.ended:
                note = f"the pod on {tray} has gone ({pod.words if pod else 'evicted or deleted'})"
                ends[name] = Exit(ExitReason.INTERRUPTED, note=note)
            elif not pod.ready:
                ends[name] = Exit(ExitReason.NODE_FAILED, note=f"Kubernetes lost {tray} during the step", lost=(tray,))
        for name, end in ends.items():
            self._address.pop(name, None)
            self._absent[name] = replace(end, ending=ExitReason.NOT_STARTED) if end.lost else end
        return ends

    def run(self, step: Step) -> tuple[str, dict[str, Output]]:
        role, shown = self.manifests.role_for(step), self.manifests.shown(step)
        trays = {self.manifests.pod_name(tray, role): tray for tray in step.hosts}
        new = [tray for pod, tray in trays.items() if pod not in self._address and pod not in self._absent]
        # With no allocation, preflight may have found that the pods could not be deleted again.
        if role is Role.HOST and new and self._seconds:
            with self._bursts:
                self._start(new, role, self._settings.wait_seconds)
        addresses = {pod: address for pod in trays if (address := self._address.get(pod))}
        unheld = Exit(ExitReason.NOT_STARTED, note="the run has no pod on it")
        missing = {pod: Output(self._absent.get(pod, unheld)) for pod in trays if pod not in addresses}
        if self._private and step.runs_a_test_program:
            for pod in list(addresses):
                if failure := self._give(pod, scripts.TAKE_PRIVATE_ENV, self._private):
                    missing[pod] = failure
                    del addresses[pod]
        if step.kind is StepKind.MPI:
            return shown, {JOB: next(iter(missing.values()), None) or self._run_mpi(step, trays, addresses)}
        self._running[step.key] = self._execution(step, trays, ())
        outputs = missing | self._running[step.key].run(addresses)
        del self._running[step.key]
        return shown, {tray: outputs[pod] for pod, tray in trays.items()}

    def end(self, step: Step) -> None:
        if execution := self._running.get(step.key):
            execution.end(self.manifests.pod_name(tray, Role.WORKER) for tray in step.hosts)

    def _execution(self, step: Step, trays: dict[str, str], addresses: Iterable[str]) -> Execution:
        argv, limit_s = self.manifests.in_pod(step, addresses), step.command.limit_s
        return Execution(
            self.manifests, self._shell, self._stop, self._bursts, lambda pods: self._lost(pods, trays), argv, limit_s
        )

    def _run_mpi(self, step: Step, trays: dict[str, str], addresses: dict[str, str]) -> Output:
        first = next(iter(trays))
        output = (
            self._give(first, scripts.TAKE_KEY, self._private_key)
            or self._execution(step, trays, addresses.values()).run([first])[first]
        )
        # mpirun fails or hangs alike for a faulty GPU and for a pod that was taken away.
        lost = self._lost(trays, trays) if output.exit.code != 0 and not self._stop.is_set() else {}
        return replace(output, exit=next(iter(lost.values()), output.exit))

    def _give(self, pod: str, script: str, secret: str) -> Output | None:
        """A secret travels in the stream, so that the run needs no right to Secrets. Gives the failure, if any."""
        argv = [*self.manifests.exec_argv(pod, stdin=True), "sh", "-c", script]
        for pause_s in (0, 1, 5, 15):
            if (pod, script) in self._given or self._stop.wait(pause_s):
                return None
            given = self._shell.run(argv, _QUERY_S, self._stop, secret)
            if given.exit.code == 0:
                self._given.add((pod, script))
                return None
        return Output(
            Exit(ExitReason.NOT_STARTED, note=f"its pod does not answer: {last_line(given).replace(pod, '')}")
        )

    def _delete_all(self, kind: str) -> bool:
        """Deletes the run's objects of a kind. kubectl's own wait takes them one at a time, so they are listed."""
        selector, never = f"--selector={self.manifests.selector}", Event()
        limit_s = _DELETE_S + _SECONDS_AN_OBJECT * len(Role) * sum(len(each.trays) for each in self._plan.all_domains)
        if self.query(self.manifests.delete_argv(kind, selector, "--wait=false"), limit_s, never).exit.code != 0:
            return False
        began = time.monotonic()
        while (waited := time.monotonic() - began) < limit_s:
            left = self.query([*self._settings.kubectl, "get", kind, selector, "--output=name"], stop=never)
            if left.exit.code != 0 or not left.stdout.strip():
                return left.exit.code == 0
            time.sleep(min(0.2 + waited / 10, 5))
        return False

    def clean_up(self, always: bool = False) -> str | None:
        """Deletes the run's objects, and waits until they have gone. Gives what to do if that failed."""
        if not (self._touched or always):
            return None
        gone = [self._delete_all(kind) for kind in self._settings.kinds]
        if all(gone):
            return None
        return f"pods or ComputeDomains may be left behind: run {self.manifests.clean_up_line}"
