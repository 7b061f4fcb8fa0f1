"""One run on all devices with no study, whose return value may be anything, such as a trained model."""

import hashlib
from dataclasses import replace
from typing import Any

from tftexp.protocol import Attribute, Report
from tftexp.sweep.driver import describe_devices, tracked, where_to_look
from tftexp.sweep.jobs import Execution, describe_work, pack_work
from tftexp.sweep.plan import Plan
from tftexp.sweep.screen import duration
from tftexp.sweep.session import Session
from tftexp.task import TrialRecord


def run_once(plan: Plan, session: Session) -> Any:
    job = plan.compose(0, {})
    work = pack_work(plan.task, job)
    run_id = hashlib.sha256(str(plan.dir).encode()).hexdigest()[:32]
    with tracked(plan, session, run_id, resumed=(job.dir / "config.yaml").exists()) as tracker:
        slots = session.pool.slots(1)
        session.screen.say(f"One run on {describe_devices(slots)}")
        execution = Execution(session, "the run", job, work, slots[0], shards=plan.ddp.shards)
        record = TrialRecord(0, "RUNNING", (), {}, {}, 0.0, job.dir, {"world_size": slots[0].world_size})

        def on_event(event: Attribute | Report) -> None:
            if isinstance(event, Attribute):
                record.attrs[event.key] = event.value
            tracker.log_trial(replace(record, attrs=dict(record.attrs)))

        state = "WAITING"
        try:
            outcome = execution.wait(on_event)
            state = "COMPLETE" if outcome.state == "complete" else "FAIL"
            record.attrs.update({"failure": outcome.cause} if outcome.cause else {"ranks": describe_work(outcome)})
        finally:
            tracker.log_trial(replace(record, state=state))
        result = execution.result(outcome)
    ranks = [f"  rank {rank} on {text}" for rank, text in describe_work(outcome).items()]
    session.screen.say("\n".join([f"Run complete in {duration(execution.seconds)}", *ranks, *where_to_look(plan)]))
    return result
